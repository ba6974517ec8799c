"""The command line: one module a command, each with `configure(parser)` and `run(args)`."""

COMMANDS = (
    *("demo", "show", "export", "check", "stats", "find", "rules"),
    *("attach", "onnx", "init", "doctor", "completion"),
)
