# The links to other routers.
load("//tools/build:folder.bzl", "folder_library")

genrule(
    name = "message_sources",
    srcs = glob(["*.proto"]),
    outs = [
        "wire.pb.cc",
        "wire.pb.h",
    ],
    cmd = "protoc --cpp_out=$(GENDIR) $(SRCS)",
)

cc_library(
    name = "messages",
    srcs = ["wire.pb.cc"],
    hdrs = ["wire.pb.h"],
    deps = ["//third_party:protobuf"],
)

folder_library(
    name = "peers",
    visibility = ["//:ffr_parts"],
    deps = [
        ":messages",
        "//backends/soft",
        "//core/host",
        "//core/types",
        "//ffo/base/names",
        "//ffo/base/os",
        "//ffr/loop",
        "//third_party:gcrypt",
        "//third_party:openssl",
        "//third_party:spdlog",
    ],
)
