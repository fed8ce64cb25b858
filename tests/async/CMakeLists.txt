heddle_tests(DEPS heddle_async)
