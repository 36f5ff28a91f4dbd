"""Compiles a target's files as one unit.

Most of a small file's time goes into system headers, so this is several times faster from cold. The
files must not share a private name.
"""

def one_unit(rule, name, srcs, deps = [], **attributes):
    """Makes a `rule`, which is "cc_library", "cc_binary" or "cc_test"."""
    testonly = {"testonly": True} if rule == "cc_test" or attributes.get("testonly") else {}
    native.genrule(
        name = name + "_unit",
        srcs = srcs,
        outs = [name + "_unit.cc"],
        cmd = "printf '#include \"%s\"\\n' $(SRCS) | grep '[.]cc\"$$' >$@",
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
