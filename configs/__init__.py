"""The presets and worked examples, installed as dqn_cli.configs."""
