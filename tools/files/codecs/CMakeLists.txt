# The formats that need a library. Only the `heddle` command links them.
heddle_library(heddle_codecs DEPS heddle_files)
heddle_flatbuffer(heddle_codecs tflite_metadata.fbs)
# Not soxr: its OpenMP runtime pins the process to one core wherever OMP_PROC_BIND is set.
heddle_link_system(heddle_codecs exif jpeg png16 samplerate sndfile stb z zip)
