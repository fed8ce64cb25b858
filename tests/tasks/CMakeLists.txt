heddle_tests(DEPS heddle_tasks)
