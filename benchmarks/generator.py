"""How long `opwright codegen` takes, and how that grows. Run `python -m benchmarks.generator`; it needs no GPU."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from opwright.gen.pipeline import built_in_schema
from opwright.gen.scaffolding import create_pack


def seconds(folder: Path) -> float:
    """The median of three whole commands, start-up included."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "opwright", "codegen"], cwd=folder, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    print(f"the built-in schema, {len(built_in_schema().ops)} ops: {seconds(Path(__file__).parent.parent):.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        pack = create_pack(Path(scratch, "many"))
        schema = json.loads(pack.schema.read_text("utf-8"))
        op, kernel = schema["ops"][0], schema["kernels"][0]
        text = (pack.kernels / kernel["source"]).read_text("utf-8")
        for count in (250, 500, 1000, 2000):
            ops, kernels = schema["ops"][1:], schema["kernels"][1:]
            for name, number in ((f"op_{number}", number) for number in range(10, count + 9)):
                (pack.kernels / f"{name}.wgsl").write_text(
                    text.replace("@kernel swish\n", f"@kernel {name}\n"), "utf-8"
                )
                kernels.append(kernel | {"name": name, "id": number, "source": f"{name}.wgsl"})
                ops.append(op | {"name": name, "launches": [op["launches"][0] | {"kernel": name}]})
            pack.schema.write_text(json.dumps(schema | {"ops": ops, "kernels": kernels}, indent=2), "utf-8")
            print(f"{count} ops, each with a kernel and a gradient: {seconds(pack.root):.2f} s")


if __name__ == "__main__":
    main()
