from opreg_core.cli import main

main(prog_name="opreg")
