# What `dsh plugin add` loads. It is off while the row of `dsh-hooks install`, `run` or `web` is
# there, because dsh refuses two copies of one package. That condition is on a group, since the
# plugin manager's switch overwrites a row's own `disabled`. dsh 0.1 refuses two rows with one id.
- insert:
    - id: dsh-hooks-unless-installed
      name: cordis:group
      group: true
      disabled: !!js >-
        ctx.get('loader').resolve('include').options.config.patches
        .some((patch) => patch.insert?.some((row) => row.id === 'dsh-hooks'))
      config:
        - id: dsh-hooks-bundle
          name: dsh-hooks
