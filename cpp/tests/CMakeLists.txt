add_executable(core_tests
  main.cpp plain_blas.cpp test_blas.cpp test_differences.cpp test_kernels.cpp test_linalg.cpp
  test_lists.cpp test_network.cpp test_pool.cpp test_team.cpp)
target_link_libraries(core_tests PRIVATE nearwise_core)

foreach(name baseline avx2 avx512 avx512_vnni dotprod)
  add_test(NAME core_${name} COMMAND core_tests ${name})
  set_tests_properties(core_${name} PROPERTIES
    ENVIRONMENT NEARWISE_ISA=${name} SKIP_RETURN_CODE 77)
endforeach()

# Apart from the rest, since neither qemu nor ThreadSanitizer can start a thread after such a fork.
if(NOT NEARWISE_SANITIZE MATCHES thread)
  add_test(NAME core_fork COMMAND core_tests fork)
endif()
