cli_sources = files(
  'check.c',
  'command.c',
  'config.c',
  'input_types.c',
  'inspect.c',
  'job.c',
  'json.c',
  'list.c',
  'main.c',
  'new.c',
  'preview.c',
  'run.c',
)
