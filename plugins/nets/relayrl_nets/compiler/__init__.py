"""Turns recorded nodes into machine code for this CPU. Start at `program`, which calls the stages in order.

| Stage | Module | Does |
| --- | --- | --- |
| simplify | `simplify` | does equal work once, and writes rare operators in terms of common ones |
| plan | `plan` | decides what is fused, what is stored and where, and what can run side by side |
| lower | `loops`, `products`, `recurrence`, `updates` | writes a kernel for each stored node and each move of weights |
| emit | `code`, `arithmetic`, `machine` | spells a kernel in LLVM's text form, and has LLVM compile it |
| schedule | `calls`, `schedule` | gives the kernels their arrays, and cuts their work into tasks for a number of rows |
| run | `threads` | works through a program's kernels in one call, on any number of threads |
"""
