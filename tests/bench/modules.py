"""What each language's starter costs."""

import os
import re
import statistics

from harness import POLLER, TO_FILE, Site, check_events, items, print_table, site, timed

ITEMS = 100_000
LANGUAGES = {
    "rust": "Rust",
    "c": "C",
    "go": "Go",
    "js": "JavaScript",
    "ts": "TypeScript",
    "python": "Python",
}


def measure(web: Site, language: str, large: str, tiny: str) -> list[str]:
    timed([POLLER, "new", language, "--lang", language], web.folder)
    timed([POLLER, "build", language], web.folder)
    module = web.folder / language / "module.wasm"

    def config(url: str) -> str:
        return (
            f'[modules.m]\npath = "{module}"\n[sources.s]\nurl = "{url}"\nmodule = "m"\n{TO_FILE}'
        )

    folder = web.fresh(config(tiny))
    cold = timed(["env", f"POLLER_CACHE={folder}/cache", POLLER, "check"], folder)
    warm = statistics.median(timed([POLLER, "check"], folder).seconds for _ in range(5))
    log = timed([POLLER, "run", "--once", "--verbose"], folder).output
    call = statistics.median(map(float, re.findall(r"hooks took ([\d.]+) ms", log)))

    seconds = []
    for _ in range(3):
        folder = web.fresh(config(large))
        seconds.append(timed([POLLER, "run", "--once"], folder).seconds)
        check_events(folder / "out.ndjson", ITEMS)
    return [
        LANGUAGES[language],
        f"{os.path.getsize(module) / 2**20:.2f} MiB",
        f"{call:.2f} ms",
        f"{round(ITEMS / statistics.median(seconds), -3):,.0f}",
        f"{cold.seconds:.1f} s",
        f"{warm:.2f} s",
    ]


def main() -> None:
    with site() as web:
        large, tiny = web.publish("large", items(ITEMS), 1000), web.publish("tiny", items(500), 1)
        print_table(
            ["Language", "Size", "A call", "Items a second", "First start-up", "From the cache"],
            [measure(web, language, large, tiny) for language in LANGUAGES],
        )
