// Rust's standard library, and so polars, imports this function from a DLL that Wine 8 lacks.
#include <windows.h>

BOOLEAN WINAPI SystemFunction036(void* bytes, ULONG count);  // RtlGenRandom

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE* bytes, SIZE_T count) {
  return SystemFunction036(bytes, (ULONG)count);
}
