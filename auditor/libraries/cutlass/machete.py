"""Machete's choice of tile. Its grid always fills the GPU, so only the tile says anything of the problem."""

N_MULTIPLE, K_MULTIPLE = 128, 64  # vLLM sends other weights to Marlin


def chosen_tile(m: int, n: int, k: int) -> tuple[int, int]:
    """(tokens, weight rows), by the heuristic that vLLM 0.8.5 and 0.36 both compile in."""
    if m > 256:
        return (128 if k <= 16384 and n <= 4096 else 256), 128
    if m > 128:
        return (64 if max(n, k) <= 4096 else 128 if max(n, k) <= 8192 else 256), 128
    if m > 64:
        if k <= 4069 and n <= 8192:  # vLLM has 4069 here, not 4096
            return (32 if n <= 4069 else 64), 128
        return 128, (256 if k >= 8192 and n >= 12288 else 128)
    if m > 32:
        if max(n, k) <= 6144:
            return 16, 128
        return 64, (256 if k >= 16384 and n >= 12288 else 128)
    if m > 16:
        return 32, (128 if k <= 12288 and n <= 8192 else 256)
    return 16, (256 if n >= 26624 else 128)


def serves(tile: tuple[int, int], m: int, n: int, k: int) -> bool:
    return n % N_MULTIPLE == 0 and k % K_MULTIPLE == 0 and chosen_tile(m, n, k) == tile
