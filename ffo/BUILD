package(default_visibility = ["//:orchestrator_users"])

# Names, addresses and secrets.
cc_library(
    name = "vocabulary",
    srcs = [
        "address_text.cc",
        "names.cc",
        "node_address.cc",
        "store_url.cc",
        "token.cc",
    ],
    hdrs = [
        "address_text.h",
        "names.h",
        "node_address.h",
        "store_url.h",
        "token.h",
    ],
    deps = [
        "//core:rules",
        "//ffr/os",
        "//third_party:fmt",
        "//third_party:openssl",
    ],
)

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
    name = "client",
    srcs = [
        "api.pb.cc",
        "channel.cc",
        "records.cc",
        "records.pb.cc",
    ],
    hdrs = [
        "api.pb.h",
        "channel.h",
        "records.h",
        "records.pb.h",
    ],
    deps = [
        ":vocabulary",
        "//third_party:protobuf",
    ],
)

cc_test(
    name = "vocabulary_test",
    size = "small",
    srcs = ["vocabulary_test.cc"],
    deps = [
        ":vocabulary",
        "//third_party:gtest",
    ],
)
