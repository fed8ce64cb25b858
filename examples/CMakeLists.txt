heddle_plugin(example_plugin plugin/example_plugin.c)
