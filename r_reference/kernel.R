# Concurrent regression by kernels, with base R's weighted least squares.
#
# Arguments
#   x          (observations x columns) design, with its intercept if it has one.
#   y, time    one element per observation.
#   at         the times at which to estimate.
#   method     "kernel" pools the observations near each time. "two_step" fits each observed time
#              alone, and then smooths each coefficient.
#   kernel     "gaussian" (bandwidth is its SD), "epanechnikov" or "tricube" (the half-width).
#   degree     1 for local linear, 0 for local constant.
#   skip       for "two_step", times whose own fit is not to be used.
#
# Value: a list of estimate (times x columns), r_function and fit_seconds. A row of estimate is NA
# where the weighted design is close to singular, or the smooth rests on a time without a fit.
concurrent_kernel <- function(x, y, time, at, method, kernel, bandwidth, degree, skip = NULL) {
  started <- Sys.time()
  y <- as.vector(y)
  time <- as.vector(time)
  if (method == "kernel") {
    fit_at <- function(t) local_fit(x, y, (time - t) / bandwidth, kernel, degree)
  } else {
    grid <- sort(unique(time))
    pointwise <- do.call(rbind, lapply(split(seq_along(y), match(time, grid)), function(rows) {
      stats::lm.fit(x[rows, , drop = FALSE], y[rows])$coefficients
    }))
    known <- stats::complete.cases(pointwise) & !grid %in% skip
    fit_at <- function(t) {
      u <- (grid - t) / bandwidth
      if (any(kernel_weight(u[!known], kernel) > 1e-12)) return(rep(NA_real_, ncol(x)))
      apply(pointwise[known, , drop = FALSE], 2, function(values) {
        local_fit(matrix(1, sum(known)), values, u[known], kernel, degree)
      })
    }
  }
  list(estimate = unname(do.call(rbind, lapply(as.vector(at), fit_at))),
       r_function = "stats::lm.wfit",
       fit_seconds = as.numeric(Sys.time() - started, units = "secs"))
}

kernel_weight <- function(u, kernel) {
  switch(kernel,
         gaussian = exp(-u^2 / 2),
         epanechnikov = pmax(1 - u^2, 0),
         tricube = pmax(1 - abs(u)^3, 0)^3,
         stop("unknown kernel ", kernel))
}

local_fit <- function(x, y, u, kernel, degree) {
  weight <- kernel_weight(u, kernel)
  near <- weight > 1e-30
  unknown <- rep(NA_real_, ncol(x))
  if (!any(near)) return(unknown)
  design <- x[near, , drop = FALSE]
  # A window with one time has no slope.
  if (degree == 1 && any(u[near] != 0)) design <- cbind(design, design * u[near] / max(abs(u[near])))
  fit <- stats::lm.wfit(design, y[near], weight[near])
  if (fit$rank < ncol(design) || kappa(fit$qr) > 1e4) return(unknown)
  fit$coefficients[seq_len(ncol(x))]
}
