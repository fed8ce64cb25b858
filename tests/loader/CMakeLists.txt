heddle_tests(DEPS heddle_loader)
