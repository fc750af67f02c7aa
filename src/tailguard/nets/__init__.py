"""Neural networks.

They take and give columns, [feature, sample]. With the long axis last, XLA vectorises every small
operation across samples, which is several times faster on a CPU.
"""
