// Before glibc 2.34, a program ran its own constructors, from a function that it passed at its
// start. NOLINTBEGIN(bugprone-reserved-identifier)
typedef void Initializer(int, char**, char**);

extern Initializer* __init_array_start[];
extern Initializer* __init_array_end[];
void _init(void);

int __real___libc_start_main(void* main, int count, char** arguments, Initializer* initialize,
                             void* finish, void* finishLoader, void* stackEnd);

static void initialize(int count, char** arguments, char** environment) {
  _init();
  for (Initializer** next = __init_array_start; next != __init_array_end; ++next)
    (*next)(count, arguments, environment);
}

int __wrap___libc_start_main(void* main, int count, char** arguments, Initializer* none,
                             void* finish, void* finishLoader, void* stackEnd) {
  return __real___libc_start_main(main, count, arguments, initialize, finish, finishLoader,
                                  stackEnd);
}
// NOLINTEND(bugprone-reserved-identifier)
