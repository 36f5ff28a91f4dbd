# What a virtual machine's agent and its proxy share: their frames, and the port between them.
load("//tools/build:folder.bzl", "folder_library")

genrule(
    name = "frame_sources",
    srcs = ["frames.proto"],
    outs = [
        "frames.pb.cc",
        "frames.pb.h",
    ],
    cmd = "protoc --cpp_out=$(GENDIR) $(SRCS)",
)

cc_library(
    name = "frames",
    srcs = ["frames.pb.cc"],
    hdrs = ["frames.pb.h"],
    deps = ["//third_party:protobuf"],
)

folder_library(
    name = "link",
    visibility = ["//:integrators"],
    deps = [
        ":frames",
        "//core/abi",
        "//core/types",
        "//ffo/base/os",
        "//ffr/loop",
    ],
)
