from dsh_hooks.cli import main

main(prog_name="dsh-hooks")
