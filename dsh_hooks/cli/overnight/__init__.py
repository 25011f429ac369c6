"""The commands `run`, `resume` and `report`.

`batch` reads the tasks. `runner` works through them in one dsh, with `follower` to hear what dsh
says and `check` to judge the result. `summary` gathers what happened, for `text` and `html`.
"""
