"""How well the twins stand in for vLLM's blockwise FP8 kernels on an H100: `python benchmarks/twins.py [LIBRARY]`."""

from statistics import median

from gpu import TUNED, replayed, unseen

from auditor.replay.track import Track

CLEAR_GAP = 1.15
MAX_DECODE_M = 64


def measure(track, name, shapes):
    pairs = list(zip(replayed(track, shapes), replayed(track, shapes, engine="twin"), strict=True))
    errors = [abs(twin.speedup / real.speedup - 1) for real, twin in pairs]
    clear = [(real, twin) for real, twin in pairs if max(real.speedup, 1 / real.speedup) > CLEAR_GAP]
    wrong = sum((real.speedup > 1) != (twin.speedup > 1) for real, twin in clear)
    print(f"{name}: ratio error median {median(errors):.1%}, worst {max(errors):.1%}; {wrong} of {len(clear)} wrong")
    for label, is_decode in (("up to", True), ("above", False)):
        members = [(real, twin) for real, twin in pairs if (real.m <= MAX_DECODE_M) == is_decode]
        swapped = median(twin.a_ns / real.a_ns for real, twin in members)
        default = median(twin.b_ns / real.b_ns for real, twin in members)
        print(
            f"  twin's time over the real one {label} M = {MAX_DECODE_M}: swapAB {swapped:.2f}, default {default:.2f}"
        )


if __name__ == "__main__":
    with Track("cuda") as track:
        print(track.machine.gpu)
        measure(track, "30 unseen shapes", unseen(30, seed=2028))
        measure(track, "64 tuned shapes", TUNED)
