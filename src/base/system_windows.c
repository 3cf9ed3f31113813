#include "base/system.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <string.h>
#include <windows.h>

#include "base/failure.h"

// A path in UTF-16. One that cannot be converted is empty, and so names no file.
typedef struct {
  wchar_t text[LONGEST_PATH];
} WidePath;

static WidePath widen(const char *path) {
  WidePath wide;
  if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide.text, LONGEST_PATH)) {
    wide.text[0] = 0;
  }
  return wide;
}

// ---- The process ----

int64_t system_process_id(void) { return GetCurrentProcessId(); }

// The mask covers one group of up to 64 processors, and is 0 for a process that spans several.
int system_processor_count(void) {
  DWORD_PTR allowed = 0, installed;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &installed);
  if (allowed) return __builtin_popcountll(allowed);
  SYSTEM_INFO machine;
  GetSystemInfo(&machine);
  return (int)machine.dwNumberOfProcessors;
}

static MEMORYSTATUSEX memory_status(void) {
  MEMORYSTATUSEX status = {.dwLength = sizeof status};
  GlobalMemoryStatusEx(&status);
  return status;
}

double system_total_memory(void) { return (double)memory_status().ullTotalPhys; }

double system_free_memory(void) { return (double)memory_status().ullAvailPhys; }

// Windows gives them only to a process with a special privilege.
void system_prefer_large_pages(void *block, size_t bytes) { (void)block, (void)bytes; }

double system_seconds(void) {
  LARGE_INTEGER ticks, per_second;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&per_second);
  return (double)ticks.QuadPart / (double)per_second.QuadPart;
}

bool system_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  return pthread_create(thread, NULL, run, argument) == 0;
}

// The working directory is not searched: it may hold anyone's files.
void *system_open_library(const char *name) {
  return LoadLibraryExW(widen(name).text, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

AnyFunction system_find_function(void *library, const char *name) {
  return (AnyFunction)GetProcAddress(library, name);
}

void system_pin_library(void) {
  static const wchar_t inside;
  HMODULE library;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     &inside, &library);
}

// ---- Files ----

FILE *system_open_stream(const char *path, bool writes) {
  return _wfopen(widen(path).text, writes ? L"wb" : L"rb");
}

void system_make_folder(const char *path) { CreateDirectoryW(widen(path).text, NULL); }

bool system_rename(const char *from, const char *to) {
  return MoveFileExW(widen(from).text, widen(to).text, MOVEFILE_REPLACE_EXISTING);
}

void system_remove(const char *path) {
  WidePath wide = widen(path);
  if (!DeleteFileW(wide.text)) RemoveDirectoryW(wide.text);
}

// It opens folders too, and locks no one out.
static HANDLE open_handle(const char *path, DWORD access) {
  DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  return CreateFileW(widen(path).text, access, sharing, NULL, OPEN_EXISTING,
                     FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

bool system_is_special(const char *path) {
  HANDLE handle = open_handle(path, 0);
  if (handle == INVALID_HANDLE_VALUE) return false;
  bool is_special = GetFileType(handle) != FILE_TYPE_DISK;
  CloseHandle(handle);
  return is_special;
}

bool system_lock(const char *path, SystemFile *file) {
  HANDLE handle = CreateFileW(widen(path).text, GENERIC_WRITE, 0, NULL, OPEN_ALWAYS,
                              FILE_FLAG_DELETE_ON_CLOSE, NULL);
  *file = (SystemFile)handle;
  return handle != INVALID_HANDLE_VALUE;
}

void system_unlock(const char *path, SystemFile file) {
  (void)path;
  CloseHandle((HANDLE)file);
}

bool system_real_path(const char *path, char real[LONGEST_PATH]) {
  HANDLE handle = open_handle(path, 0);
  if (handle == INVALID_HANDLE_VALUE) return false;
  WidePath wide;
  DWORD length = GetFinalPathNameByHandleW(handle, wide.text, LONGEST_PATH, 0);
  CloseHandle(handle);
  if (length == 0 || length >= LONGEST_PATH ||
      !WideCharToMultiByte(CP_UTF8, 0, wide.text, -1, real, LONGEST_PATH, NULL, NULL)) {
    return false;
  }
  for (char *at = real; (at = strchr(at, '\\'));) *at = '/';
  return true;
}

static bool check(bool succeeded) {
  if (succeeded) return true;
  DWORD code = GetLastError();
  switch (code) {
  case ERROR_FILE_NOT_FOUND:
  case ERROR_PATH_NOT_FOUND:
  case ERROR_INVALID_NAME: return FAIL(FAILURE_FILE, "there is no such file");
  case ERROR_ACCESS_DENIED: return FAIL(FAILURE_FILE, "access is denied");
  case ERROR_SHARING_VIOLATION: return FAIL(FAILURE_FILE, "another program has locked it");
  default: return FAIL(FAILURE_FILE, "Windows gives error %u", (unsigned)code);
  }
}

bool system_open(const char *path, SystemFile *file) {
  HANDLE handle = open_handle(path, GENERIC_READ);
  *file = (SystemFile)handle;
  return check(handle != INVALID_HANDLE_VALUE);
}

static uint64_t joined(DWORD high, DWORD low) { return (uint64_t)high << 32 | low; }

bool system_status(SystemFile file, FileStatus *status) {
  *status = (FileStatus){0};
  if (GetFileType((HANDLE)file) != FILE_TYPE_DISK) return true;
  BY_HANDLE_FILE_INFORMATION found;
  if (!check(GetFileInformationByHandle((HANDLE)file, &found))) return false;
  FILETIME written = found.ftLastWriteTime;
  *status = (FileStatus){!(found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY),
                         joined(found.nFileSizeHigh, found.nFileSizeLow),
                         (int64_t)joined(written.dwHighDateTime, written.dwLowDateTime)};
  return true;
}

const void *system_map(SystemFile file, size_t size) {
  HANDLE section = CreateFileMappingW((HANDLE)file, NULL, PAGE_READONLY, 0, 0, NULL);
  const void *bytes = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, size) : NULL;
  check(bytes);
  if (section) CloseHandle(section); // the view keeps it
  return bytes;
}

void system_unmap(const void *bytes, size_t size) {
  (void)size;
  UnmapViewOfFile(bytes);
}

void system_close(SystemFile file) { CloseHandle((HANDLE)file); }
#endif
