"""Triton's kernels as tile kernels.

`launch` sorts a call's arguments, `front_end` has Triton make its IR, which `ir` reads, and
`translation` writes that as text of the tile dialect, by the table in `operations`.
"""
