# Builds with the Clang and the system libraries that come in PyPI's ziglang. It is the compiler on
# Windows, since MSVC lacks the vector extensions and MinGW's GCC does not align the stack for AVX.
# It also cross-compiles: ZIG_TARGET may be x86_64-windows-gnu, aarch64-macos or x86_64-macos.
set(ZIG_TARGET x86_64-windows-gnu CACHE STRING "The architecture and system to build for")
if(NOT ZIG)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -X utf8 -c "import ziglang; print(ziglang.__path__[0], end='')"
    OUTPUT_VARIABLE zig_folder ENCODING UTF8 COMMAND_ERROR_IS_FATAL ANY)
  find_program(ZIG zig PATHS "${zig_folder}" NO_DEFAULT_PATH REQUIRED)
endif()
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG ZIG_TARGET)

string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${ZIG_TARGET})
if(ZIG_TARGET MATCHES macos)
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_INSTALL_NAME_TOOL "${ZIG}")  # required, but never run
elseif(NOT CMAKE_HOST_WIN32)
  set(CMAKE_SYSTEM_NAME Windows)
endif()

# With a target named, it builds for that architecture's baseline, and not for this CPU.
set(CMAKE_C_COMPILER "${ZIG}" cc -target ${ZIG_TARGET})
set(CMAKE_CXX_COMPILER "${ZIG}" c++ -target ${ZIG_TARGET})
set(CMAKE_RC_COMPILER "${ZIG}")  # required, but never run
set(CMAKE_AR "${ZIG}")
set(CMAKE_CXX_CREATE_STATIC_LIBRARY "<CMAKE_AR> ar qcs <TARGET> <OBJECTS>")
# It compiles its own libc++ for each level of optimisation that it links at, which takes minutes.
# So CMake's probes get the build's level. It also writes debug information unless told not to.
set(CMAKE_C_FLAGS_INIT "-O3 -g0")
set(CMAKE_CXX_FLAGS_INIT "-O3 -g0")
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
