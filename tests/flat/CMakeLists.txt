heddle_tests(DEPS heddle_flat)
