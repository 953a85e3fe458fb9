import os


def pytest_collection_modifyitems(items):
    """`make bench` passes its ONLY in this variable. The tracker has an option of its own for that."""
    only = os.environ.get("BENCH_ONLY", "").casefold()
    items[:] = [
        item
        for item in items
        if all(only in mark.args[0].casefold() for mark in item.iter_markers("benchmark_name"))
    ]
