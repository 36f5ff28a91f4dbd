"""Builds a program and all its libraries once more, with a sanitizer or with libFuzzer.

A plain `bazel test` can then check for races, and libFuzzer can have clang while everything else
keeps the default toolchain.
"""

_FLAVOURS = {
    "fuzzer": struct(
        compiler = "clang++-22",
        flags = ["-gline-tables-only", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
        # Only the product's own paths guide the search.
        product_flags = ["-O1", "-fsanitize=fuzzer-no-link"],
        link_flags = ["-fsanitize=fuzzer"],
    ),
    "thread": struct(
        compiler = "g++",
        # Copies must be calls, for the sanitizer to see them.
        flags = ["-O1", "-g1", "-fsanitize=thread", "-Wno-tsan", "-fno-builtin"],
        product_flags = [],
        link_flags = [],
    ),
}

_Objects = provider("A library's instrumented objects.", fields = ["own", "of_deps", "linkopts"])

def _compile(target, ctx):
    flavour = _FLAVOURS[ctx.attr.flavour]
    context = target[CcInfo].compilation_context
    flags = ["-std=c++20", "-w", "-U_FORTIFY_SOURCE", "-isystem/usr/include/libnl3"] + flavour.flags
    flags += [] if ctx.rule.attr.testonly else flavour.product_flags
    flags += ["-I" + folder for folder in context.quote_includes.to_list()]
    flags += ["-D" + name for name in context.defines.to_list()]
    own = []
    for source in [file for file in ctx.rule.files.srcs if file.extension == "cc"]:
        own.append(ctx.actions.declare_file("_%s/%s/%s.o" % (ctx.attr.flavour, ctx.label.name, source.basename)))
        ctx.actions.run_shell(
            command = 'exec "$@"',
            arguments = [flavour.compiler] + flags + ["-c", source.path, "-o", own[-1].path],
            inputs = depset(ctx.rule.files.srcs, transitive = [context.headers]),
            outputs = [own[-1]],
            progress_message = "Compiling %s (%s)" % (source.short_path, ctx.attr.flavour),
            use_default_shell_env = True,
        )
    deps = [dep[_Objects] for dep in ctx.rule.attr.deps]
    return [_Objects(
        own = depset(own),
        of_deps = depset(transitive = [dep.own for dep in deps] + [dep.of_deps for dep in deps]),
        linkopts = depset(ctx.rule.attr.linkopts, transitive = [dep.linkopts for dep in deps]),
    )]

_instrumented = aspect(
    implementation = _compile,
    attr_aspects = ["deps"],
    attrs = {"flavour": attr.string(values = _FLAVOURS.keys())},
)

def _link(ctx):
    flavour = _FLAVOURS[ctx.attr.flavour]
    objects = ctx.attr.library[_Objects]
    program = ctx.actions.declare_file(ctx.label.name)

    # Through an archive, so that only the objects that the program needs are linked.
    archive = program.path + ".a"
    own = [file.path for file in objects.own.to_list()]
    link = [flavour.compiler] + flavour.flags + flavour.link_flags + own + [archive]
    ctx.actions.run_shell(
        command = "ar qcsT %s \"$@\" && %s && rm %s" % (
            archive,
            " ".join(link + objects.linkopts.to_list() + ["-o", program.path]),
            archive,
        ),
        arguments = [file.path for file in objects.of_deps.to_list()],
        inputs = depset(transitive = [objects.own, objects.of_deps]),
        outputs = [program],
        progress_message = "Linking " + program.short_path,
        use_default_shell_env = True,
    )
    return [DefaultInfo(executable = program)]

instrumented_binary = rule(
    implementation = _link,
    attrs = {
        "flavour": attr.string(values = _FLAVOURS.keys()),
        "library": attr.label(aspects = [_instrumented], doc = "A cc_library with the program's own code."),
    },
    executable = True,
)
