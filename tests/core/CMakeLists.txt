heddle_tests()
