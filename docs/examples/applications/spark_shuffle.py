"""Shuffles 128 MiB of random rows between Spark's executors, and checks what arrives."""

import time
from statistics import median

from pyspark.sql import DataFrame, SparkSession, functions  # type: ignore[import]

ROWS, WORDS, KEYS = 1 << 19, 32, 256
PARTITIONS, ROUNDS = 4, 5


def checksums(rows: DataFrame) -> object:
    checksum = functions.expr("bit_xor(xxhash64(words))")
    return sorted(rows.groupBy("key").agg(functions.count("*"), checksum).collect())


def main() -> None:
    # SparkUCX needs as many reducers as mappers. It also lacks the bypass writer, and gives wrong
    # rows where Spark SQL counts on that writer.
    builder = SparkSession.builder.config("spark.sql.shuffle.partitions", PARTITIONS)
    spark = builder.config("spark.shuffle.sort.bypassMergeThreshold", 0).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    words = ", ".join(f"xxhash64(id, {word})" for word in range(WORDS))
    numbers = spark.range(ROWS, numPartitions=PARTITIONS)
    rows = numbers.selectExpr(f"id % {KEYS} AS key", f"array({words}) AS words")
    expected = checksums(rows)  # the mappers compute these, before any row has moved
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        if checksums(rows.repartition("key")) != expected:
            raise SystemExit("the shuffle changed the rows")
        seconds.append(time.perf_counter() - start)
    print(f"{ROUNDS} shuffles of {ROWS} rows: right, {1000 * median(seconds):.0f} ms each")
    spark.stop()


if __name__ == "__main__":
    main()
