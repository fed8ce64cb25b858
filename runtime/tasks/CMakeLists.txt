heddle_library(heddle_tasks DEPS heddle_core Threads::Threads)
