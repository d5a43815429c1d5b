# Finds libzip, and offers it as the target `tencast_libzip`.

# Its own package for find_package would need its commands too, which Debian ships apart.
find_path(TENCAST_LIBZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(TENCAST_LIBZIP_LIBRARY zip REQUIRED)
add_library(tencast_libzip INTERFACE)
target_include_directories(tencast_libzip SYSTEM INTERFACE ${TENCAST_LIBZIP_INCLUDE_DIR})
target_link_libraries(tencast_libzip INTERFACE ${TENCAST_LIBZIP_LIBRARY})
