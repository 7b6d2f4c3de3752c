# A linear mixed model in each cell of time, by lme4. All cells share the residual variance and
# the covariance of the random effects, and nothing else.
#
# Arguments of mixed_same_time
#   y, cell  one element per observation; cells count from 1
#   x        (observations x columns) fixed design
#   kept     for each cell, a matrix whose columns span the coefficients that it can estimate
#   terms    independent terms, each a list of `groups` and `z`, with a row per observation
#   reml     FALSE for maximum likelihood
#
# Value: a list of criterion, noise_variance, (cells x columns) coefficients, (cells x columns x
# columns) covariance, and for each term its `covariances` and (groups x r x cells) `effects`.

FOLDER <- local({
  reading <- function(n) identical(sys.function(n), source) || identical(sys.function(n), sys.source)
  call <- sys.frame(Find(reading, seq_len(sys.nframe()), right = TRUE))
  dirname(if (is.null(call$ofile)) call$file else call$ofile)
})
sys.source(file.path(FOLDER, "mixed.R"), environment())

mixed_same_time <- function(y, cell, x, kept, terms, reml = TRUE) {
  space <- covariance_space(list(random = 1), terms, NULL)
  at <- unname(split(seq_along(y), cell))
  models <- Map(function(own, kept) {
    rows <- list(y = y[own], curve = own, basis = matrix(1, length(own)))
    lme4_model(rows, list(x = x %*% kept, fixed = 1, random = 1), terms, space$each("pattern"), reml)
  }, at, kept)
  df <- length(y) - reml * sum(vapply(kept, ncol, 1))
  noise <- NULL
  criterion <- function(parameters) {
    factors <- space$factors(parameters)
    parts <- Reduce(`+`, lapply(models, function(model) model$at(factors)))
    noise <<- parts[2] / df
    parts[1] + df * (1 + log(2 * pi * noise))
  }
  joined <- function(name) unlist(space$each(name))
  first <- common_scale(criterion, joined("start"), joined("scaled"))
  best <- if (length(first) == 1) {
    stats::optimize(criterion, c(0, 3 * first), tol = 1e-8)$minimum
  } else {
    search_minimum(criterion, first, joined("lower"), joined("upper"), joined("scaled"), FALSE, 1e-7)
  }

  value <- criterion(best)
  fits <- lapply(models, function(model) model$estimates())
  stacked <- function(pieces) array(unlist(pieces), c(dim(pieces[[1]]), length(pieces)))
  covariance <- Map(function(fit, kept) noise * kept %*% tcrossprod(fit$unscaled, kept), fits, kept)
  list(criterion = value, noise_variance = noise,
       coefficients = t(do.call(cbind, Map(function(fit, kept) kept %*% fit$beta, fits, kept))),
       covariance = aperm(stacked(covariance), c(3, 1, 2)),
       covariances = lapply(space$factors(best), function(root) noise * tcrossprod(root)),
       effects = lapply(seq_along(terms), function(j) {
         stacked(lapply(fits, function(fit) fit$effects[[j]]))
       }),
       r_function = "lme4::mkLmerDevfun")
}
