genrule(
    name = "wire_sources",
    srcs = ["wire.proto"],
    outs = [
        "wire.pb.cc",
        "wire.pb.h",
    ],
    cmd = "protoc --cpp_out=$(GENDIR) $<",
)

cc_library(
    name = "peers",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ) + [":wire_sources"],
    hdrs = glob(["*.h"]),
    visibility = ["//ffr:__pkg__"],
    deps = [
        "//backends/soft",
        "//core",
        "//ffo:vocabulary",
        "//ffr:event_loop",
        "//ffr/os",
        "//third_party:gcrypt",
        "//third_party:openssl",
        "//third_party:protobuf",
        "//third_party:spdlog",
    ],
)

cc_test(
    name = "peers_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":peers",
        "//third_party:gtest",
    ],
)
