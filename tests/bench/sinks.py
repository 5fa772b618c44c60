"""The standard workload into Kafka and S3, beside a file."""

from collections.abc import Callable
from functools import partial
from itertools import count

from harness import POLLER, Run, Site, items, medians, print_table, site, timed
from servers import Broker, broker

SIZES = (200_000, 1_000_000)
S3_PASSWORD = "p@ss/w0rd-of-the-db"
NUMBERS = count()


def poll(web: Site, first_page: str, sink: str) -> Run:
    folder = web.fresh(f"""
        [sources.s]
        url = "{first_page}"
        auth = {{ kind = "bearer", token = "a-token-for-the-benchmark" }}
        split = ".items[]"
        key = ".id"
        watermark = ".updated"
        next_url = ".next"
        sink = "out"
        [sinks.out]
        {sink}
    """)
    return timed([POLLER, "run", "--once"], folder)


def to_file(web: Site, first_page: str, size: int) -> Run:
    run = poll(web, first_page, 'kind = "file"\npath = "out.ndjson"')
    assert (web.folder / "run/out.ndjson").read_bytes().count(b"\n") == size
    return run


def to_kafka(
    kafka: Broker, partitions: int, keys: str, web: Site, first_page: str, size: int
) -> Run:
    topic = f"t{next(NUMBERS)}"
    kafka.ask(f"create {topic} {partitions}")
    sink = f'kind = "kafka"\nbrokers = "127.0.0.1:{kafka.port}"\ntopic = "{topic}"\n{keys}'
    run = poll(web, first_page, sink)
    assert int(kafka.ask(f"count {topic}")) == size
    return run


def to_s3(s3: Broker, web: Site, first_page: str, size: int) -> Run:
    prefix = f"p{next(NUMBERS)}/"
    sink = f"""kind = "s3"
        endpoint = "http://127.0.0.1:{s3.port}"
        url = "s3://lake/{prefix}"
        access_key_id = "app"
        secret_access_key = "{S3_PASSWORD}"
    """
    run = poll(web, first_page, sink)
    assert int(s3.ask(f"count {prefix}")) == size
    return run


def main() -> None:
    with (
        site() as web,
        broker("kafka_broker.py", web.folder) as kafka,
        broker("s3_server.py", web.folder) as s3,
    ):
        s3.ask("create")
        sinks: dict[str, Callable[[Site, str, int], Run]] = {
            "`file`": to_file,
            "`kafka`, 3 partitions": partial(to_kafka, kafka, 3, ""),
            "`kafka`, 48 partitions": partial(to_kafka, kafka, 48, ""),
            "`kafka`, 3 partitions and a `key` from the item": partial(
                to_kafka, kafka, 3, 'key = "{{ item.customer }}"'
            ),
            "`s3`": partial(to_s3, s3),
        }
        rows = {name: [name] for name in sinks}
        for size in SIZES:
            first_page = web.publish(f"items{size}", items(size), 1000)
            measures: dict[str, Callable[[], Run]] = {
                name: partial(sink, web, first_page, size) for name, sink in sinks.items()
            }
            for name, run in medians(measures, rounds=3).items():
                rows[name] += [
                    f"{round(size / run.seconds, -3):,.0f}",
                    f"{run.peak_megabytes:.0f} MB",
                ]
        columns = [title for size in SIZES for title in (f"Of {size:,}, a second", "Peak memory")]
        print_table(["Sink", *columns], rows.values())
