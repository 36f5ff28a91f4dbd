"""Runs a program with another allocator."""

ALLOCATORS = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"]


def preloading(allocator):
    """The words that go before the program. The loader only warns of a library that it lacks."""
    script = f'export LD_PRELOAD="$LD_PRELOAD:{allocator}"; grep -q {allocator} /proc/self/maps'
    return ["sh", "-c", script + ' && exec "$0" "$@"']
