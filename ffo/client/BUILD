# The orchestrator's API and records, and the grants that a policy gives.
load("//tools/build:folder.bzl", "folder_library")

exports_files(glob(["*.proto"]))

genrule(
    name = "message_sources",
    srcs = glob(["*.proto"]),
    outs = [
        "api.pb.cc",
        "api.pb.h",
        "records.pb.cc",
        "records.pb.h",
    ],
    cmd = "protoc --cpp_out=$(GENDIR) $(SRCS)",
)

cc_library(
    name = "messages",
    srcs = [
        "api.pb.cc",
        "records.pb.cc",
    ],
    hdrs = [
        "api.pb.h",
        "records.pb.h",
    ],
    deps = ["//third_party:protobuf"],
)

folder_library(
    name = "client",
    visibility = ["//:orchestrator_users"],
    deps = [
        ":messages",
        "//core/policy",
        "//core/types",
        "//ffo/base/names",
        "//ffo/base/os",
    ],
)
