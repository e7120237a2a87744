mm_add_test(kernels_cpu_products SOURCES test_cpu_products.c LIBRARIES mm_base PkgConfig::openblas)
