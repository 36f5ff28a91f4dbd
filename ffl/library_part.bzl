"""A folder of libffl.so."""

load("//tools/build:folder.bzl", "folder_library")

# Code that runs while pages move must keep off the stack and off thread-local storage.
COPTS = [
    "-O2",
    "-fno-stack-protector",
    "-fno-exceptions",
    "-mprfchw",
]

def library_part(name, **attributes):
    # Nothing refers to a function that replaces libc's, so the linker must be told to keep it.
    folder_library(
        name = name,
        alwayslink = True,
        as_one_unit = False,
        copts = COPTS,
        linkstatic = True,
        **attributes
    )
