"""Builds a folder's C++ files as one target, with its unit tests beside it.

One target for each folder lets Bazel refuse a cycle between folders. The files are compiled as one
unit, since most of a small file's time goes into system headers. So two files of a folder must not
share a private name.
"""

_TOO_MANY_FILES = 40

# A module is a header and the source file of the same name. tsort fails if they form a cycle.
_CHECK_MODULES = """
grep -Ho '^#include "[^"]*' $(SRCS) /dev/null | sed -E 's/[.](cc|h):#include "/ /; s/[.]h$$//' |
    tsort >/dev/null
"""

_WRITE_UNIT = """
printf '#include "%s"\\n' $(SRCS) | sed -n '/[.]cc"$$/p' >$@
"""

def one_unit(rule, name, srcs, deps = [], **attributes):
    """Makes a `rule`, such as "cc_library", whose `srcs` are compiled as one unit."""
    testonly = {"testonly": True} if rule == "cc_test" or attributes.get("testonly") else {}
    checks = _CHECK_MODULES if native.package_name().split("/")[0] == "core" else ""
    native.genrule(
        name = name + "_unit",
        srcs = srcs,
        outs = [name + "_unit.cc"],
        cmd = checks + _WRITE_UNIT,
        **testonly
    )
    native.cc_library(name = name + "_parts", textual_hdrs = srcs, **testonly)
    getattr(native, rule)(
        name = name,
        srcs = [name + "_unit.cc"],
        deps = deps + [name + "_parts"],
        # GCC takes an included file for a header, where a private type is a mistake.
        copts = attributes.pop("copts", []) + ["-Wno-subobject-linkage"],
        **attributes
    )

def _files(exclude):
    files = native.glob(["*.cc", "*.h"], allow_empty = True)
    if len(files) >= _TOO_MANY_FILES:
        fail("%s has %d source files; split it" % (native.package_name(), len(files)))
    return native.glob(["*.cc", "*.h"], exclude = exclude + ["*_test.cc"], allow_empty = True)

def folder_library(name, exclude = [], as_one_unit = True, test_deps = [], test_size = "small", **attributes):
    """Makes a library of the folder's files, and NAME_test of those that end in _test.cc."""
    files = _files(exclude)
    headers = [file for file in files if file.endswith(".h")]
    if as_one_unit:
        one_unit("cc_library", name, files, hdrs = headers, **attributes)
    else:
        sources = [file for file in files if file not in headers]
        native.cc_library(name = name, srcs = sources, hdrs = headers, **attributes)
    tests = native.glob(["*_test.cc"], allow_empty = True)
    if tests:
        native.cc_test(
            name = name + "_test",
            size = test_size,
            srcs = tests,
            deps = test_deps + [name, "//third_party:gtest"],
        )

def folder_binary(name, **attributes):
    """Makes a program of the folder's files."""
    one_unit("cc_binary", name, _files([]), **attributes)
