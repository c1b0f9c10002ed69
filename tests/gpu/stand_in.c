// A stand-in for cuSOLVER and cuBLAS, over the system's LAPACK, whose conventions they share.
// Each function tells that it was called, and checks its handle and its workspace. The one that BROKEN names is wrong.

#include <assert.h>
#include <complex.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef T

typedef struct { void *stream; } *Handle;
enum { LOWER = 0, STREAM = 0x57, EIGH = 1, SVD = 2 };

static int create(Handle *handle) { return *handle = calloc(1, sizeof **handle), 0; }
int cusolverDnCreate(Handle *handle) { return create(handle); }
int cublasCreate_v2(Handle *handle) { return create(handle); }
int cusolverDnSetStream(Handle handle, void *stream) { return handle->stream = stream, 0; }
int cublasSetStream_v2(Handle handle, void *stream) { return handle->stream = stream, 0; }
int cusolverDnCreateSyevjInfo(size_t *settings) { return *settings = EIGH, 0; }
int cusolverDnCreateGesvdjInfo(size_t *settings) { return *settings = SVD, 0; }
int cusolverGetProperty(int which, int *value) { return *value = getenv("CUSOLVER") ? atoi(getenv("CUSOLVER")) : 0, 0; }

// Whether this function is to be wrong.
static int enter(Handle handle, const char *name) {
  assert(handle->stream == (void *)STREAM);
  fprintf(stderr, "%s;", name);
  return getenv("BROKEN") && strstr(name, getenv("BROKEN"));
}

static int room(int rows, int columns) { return 70 * (rows + columns); }

#define JOIN(a, b, c) a##b##c
#define NAME(a, b, c) JOIN(a, b, c)
#define OURS(name) NAME(cusolverDn, UPPER, name)
#define LAPACK(name) NAME(LETTER, name, _)
#define ENTER enter(handle, __func__)
#define FITS(needed) assert(length >= (needed) && malloc_usable_size(work) >= length * sizeof(T))

#define T float
#define R float
#define UPPER S
#define LETTER s
#include "stand_in.c"
#define T double
#define R double
#define UPPER D
#define LETTER d
#include "stand_in.c"
#define IS_COMPLEX
#define T float complex
#define R float
#define UPPER C
#define LETTER c
#include "stand_in.c"
#define T double complex
#define R double
#define UPPER Z
#define LETTER z
#include "stand_in.c"

#else

#ifdef IS_COMPLEX
#define ORGQR(suffix) NAME(un, gqr, suffix)
#define SYEV(suffix) NAME(he, ev, suffix)
#define REAL_WORK reals,
#else
#define ORGQR(suffix) NAME(or, gqr, suffix)
#define SYEV(suffix) NAME(sy, ev, suffix)
#define REAL_WORK
#endif

// The numbers that end a call of LAPACK's are the lengths of its strings.
void LAPACK(potrf)(), LAPACK(getrf)(), LAPACK(geqrf)(), LAPACK(ORGQR())(), LAPACK(SYEV())(), LAPACK(gesvd)();

int OURS(potrf_bufferSize)(Handle handle, int triangle, int n, T *a, int lda, int *length) { return *length = n, 0; }
int OURS(potrf)(Handle handle, int triangle, int n, T *a, int lda, T *work, int length, int *info) {
  FITS(n);
  LAPACK(potrf)(triangle == LOWER ? "L" : "U", &n, a, &lda, info, 1L);
  return *a += ENTER, 0;
}
int OURS(potrfBatched)(Handle handle, int triangle, int n, T **a, int lda, int *info, int count) {
  for (int i = 0; i < count; i++) LAPACK(potrf)(triangle == LOWER ? "L" : "U", &n, a[i], &lda, info + i, 1L);
  return **a += ENTER, 0;
}

int OURS(getrf_bufferSize)(Handle handle, int m, int n, T *a, int lda, int *length) { return *length = m, 0; }
int OURS(getrf)(Handle handle, int m, int n, T *a, int lda, T *work, int *pivots, int *info) {
  assert(malloc_usable_size(work) >= m * sizeof(T));
  LAPACK(getrf)(&m, &n, a, &lda, pivots, info);
  return *a += ENTER, 0;
}
int NAME(cublas, UPPER, getrfBatched)(Handle handle, int n, T **a, int lda, int *pivots, int *info, int count) {
  for (int i = 0; i < count; i++) LAPACK(getrf)(&n, &n, a[i], &lda, pivots + i * n, info + i);
  return **a += ENTER, 0;
}

int OURS(geqrf_bufferSize)(Handle handle, int m, int n, T *a, int lda, int *length) { return *length = room(m, n), 0; }
int OURS(geqrf)(Handle handle, int m, int n, T *a, int lda, T *scales, T *work, int length, int *info) {
  FITS(room(m, n));
  LAPACK(geqrf)(&m, &n, a, &lda, scales, work, &length, info);
  return *a += ENTER, 0;
}
int OURS(ORGQR(_bufferSize))(Handle handle, int m, int n, int k, T *a, int lda, T *scales, int *length) {
  return *length = 2 * room(m, n), 0;
}
int OURS(ORGQR())(Handle handle, int m, int n, int k, T *a, int lda, T *scales, T *work, int length, int *info) {
  FITS(2 * room(m, n));
  LAPACK(ORGQR())(&m, &n, &k, a, &lda, scales, work, &length, info);
  return *a += ENTER, 0;
}

static void OURS(eigh)(int vectors, int triangle, int n, T *a, int lda, R *w, T *work, int length, int *info) {
  R reals[3 * n];
  FITS(room(n, n));
  LAPACK(SYEV())(vectors ? "V" : "N", triangle == LOWER ? "L" : "U", &n, a, &lda, w, work, &length, REAL_WORK info, 1L, 1L);
}
int OURS(SYEV(d_bufferSize))(Handle handle, int vectors, int triangle, int n, T *a, int lda, R *w, int *length) {
  return *length = room(n, n), 0;
}
int OURS(SYEV(d))(Handle handle, int vectors, int triangle, int n, T *a, int lda, R *w, T *work, int length, int *info) {
  OURS(eigh)(vectors, triangle, n, a, lda, w, work, length, info);
  return *w += ENTER, 0;
}
int OURS(SYEV(jBatched_bufferSize))(Handle handle, int vectors, int triangle, int n, T *a, int lda, R *w, int *length) {
  return *length = room(n, n), 0;
}
int OURS(SYEV(jBatched))(Handle handle, int vectors, int triangle, int n, T *a, int lda, R *w, T *work, int length,
                         int *info, size_t settings, int count) {
  assert(settings == EIGH && n <= 32);
  for (int i = 0; i < count; i++)
    OURS(eigh)(vectors, triangle, n, a + i * n * lda, lda, w + i * n, work, length, info + i);
  return *w += ENTER, 0;
}

static void OURS(svd)(char *job, int m, int n, T *a, int lda, R *s, T *u, int ldu, T *vh, int ldv, T *work, int length,
                      int *info) {
  R reals[5 * n];
  FITS(room(m, n));
  LAPACK(gesvd)(job, job, &m, &n, a, &lda, s, u, &ldu, vh, &ldv, work, &length, REAL_WORK info, 1L, 1L);
}
// Jacobi's functions give `v`, and not its adjoint.
static void OURS(jacobi)(char *job, int m, int n, T *a, int lda, R *s, T *u, int ldu, T *v, int ldv, T *work, int length,
                         int *info) {
  T *vh = calloc(n * n, sizeof(T));
  OURS(svd)(job, m, n, a, lda, s, u, ldu, vh, n, work, length, info);
  for (int i = 0; i < n * n; i++) v[i / n + i % n * ldv] = conj(vh[i]);
  free(vh);
}
int OURS(gesvd_bufferSize)(Handle handle, int m, int n, int *length) { return *length = room(m, n), 0; }
int OURS(gesvd)(Handle handle, char of_u, char of_v, int m, int n, T *a, int lda, R *s, T *u, int ldu, T *vh, int ldv,
                T *work, int length, R *reals, int *info) {
  assert(m >= n && of_u == of_v);
  OURS(svd)(&of_u, m, n, a, lda, s, u, ldu, vh, ldv, work, length, info);
  return *s += ENTER, 0;
}
int OURS(gesvdj_bufferSize)(Handle handle, int vectors, int thin, int m, int n, T *a, int lda, R *s, T *u, int ldu, T *v,
                            int ldv, int *length) {
  return *length = room(m, n), 0;
}
int OURS(gesvdj)(Handle handle, int vectors, int thin, int m, int n, T *a, int lda, R *s, T *u, int ldu, T *v, int ldv,
                 T *work, int length, int *info, size_t settings) {
  assert(settings == SVD);
  OURS(jacobi)(!vectors ? "N" : thin ? "S" : "A", m, n, a, lda, s, u, ldu, v, ldv, work, length, info);
  return *s += ENTER, 0;
}
int OURS(gesvdjBatched_bufferSize)(Handle handle, int vectors, int m, int n, T *a, int lda, R *s, T *u, int ldu, T *v,
                                   int ldv, int *length) {
  return *length = room(m, n), 0;
}
int OURS(gesvdjBatched)(Handle handle, int vectors, int m, int n, T *a, int lda, R *s, T *u, int ldu, T *v, int ldv,
                        T *work, int length, int *info, size_t settings, int count) {
  assert(settings == SVD && m <= 32 && n <= 32);
  for (int i = 0; i < count; i++)
    OURS(jacobi)(vectors ? "A" : "N", m, n, a + i * n * lda, lda, s + i * n, u + i * m * ldu, ldu, v + i * n * ldv, ldv,
                 work, length, info + i);
  return *s += ENTER, 0;
}

#undef T
#undef R
#undef UPPER
#undef LETTER
#undef ORGQR
#undef SYEV
#undef REAL_WORK

#endif
