# The row that `dsh plugin add` loads. It is off while the row of `dsh-hooks install`, `run` or
# `web` is there, because dsh refuses two copies of one package. dsh 0.1 refuses two rows with one
# id, so this one has its own.
- insert:
    - id: dsh-hooks-bundle
      name: dsh-hooks
      disabled: !!js "ctx.fiber.config.patches.some((patch) => patch.insert?.some((row) => row.id === 'dsh-hooks'))"
