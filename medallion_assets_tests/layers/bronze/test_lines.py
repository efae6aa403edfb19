import io
import random

import pytest
import xxhash

from medallion_assets.decode.files import lines


@pytest.mark.parametrize("seed", range(5))
def test_lines_are_the_same_wherever_blocks_end(monkeypatch, seed):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 200)
    monkeypatch.setattr(lines, "_PROBE_BYTES", 40)
    monkeypatch.setattr(lines, "_SMALL_BLOCK_BYTES", 150)
    draw = random.Random(seed)
    wanted = [f'{{"a":"{"é" * draw.choice([1, 5, 9, 30, 300])}"}}'.encode() for _ in range(80)]
    content = b"\n".join(wanted) + b"\n"
    reader = lines.LineReader(io.BytesIO(content + b'{"a'))
    found = [row for chunk in reader.chunks() for row in chunk.select("_line", "payload").rows()]
    assert found == list(enumerate(wanted, 1))
    assert (reader.size, reader.checksum, reader.cut_line) == (len(content), xxhash.xxh3_128_hexdigest(content), b'{"a')
