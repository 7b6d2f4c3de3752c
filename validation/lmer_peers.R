# What lme4 users would run in place of fmm, for the benchmarks and the accuracy study.

# One lmer at each time.
# `y` is (curves x times), `table` a list of covariates, and `formula` has the response `y`.
# Value: `estimate` and `se`, (times x terms), and `seconds` for the loop.
lmer_by_point <- function(y, table, formula) {
  frame <- as.data.frame(lapply(table, as.vector))
  formula <- stats::as.formula(formula)
  loadNamespace("lme4")
  start <- Sys.time()
  tables <- lapply(seq_len(ncol(y)), function(point) {
    frame$y <- y[, point]
    fit <- suppressWarnings(suppressMessages(lme4::lmer(formula, frame)))
    cbind(lme4::fixef(fit), sqrt(diag(as.matrix(stats::vcov(fit)))))
  })
  column <- function(j) unname(do.call(rbind, lapply(tables, function(each) each[, j])))
  list(estimate = column(1), se = column(2),
       seconds = as.numeric(Sys.time() - start, units = "secs"))
}

# Crossed random intercept curves, by lmer or glmer without their costly check of derivatives.
# `x` is the (curves x columns) design; the rest and the value are as in lmer_classic.
lme4_crossed <- function(y, x, subject, item, fixed, random, family) {
  curve <- as.vector(row(y))
  frame <- data.frame(y = as.vector(y), subject = factor(subject[curve]), item = factor(item[curve]))
  frame$X <- do.call(cbind, lapply(seq_len(ncol(x)), function(j) x[curve, j] * fixed[col(y), ]))
  frame$Z <- random[col(y), ]
  formula <- y ~ 0 + X + (0 + Z | subject) + (0 + Z | item)
  settings <- list(optimizer = "bobyqa", optCtrl = list(maxfun = 1e5), calc.derivs = FALSE)
  loadNamespace("lme4")
  start <- Sys.time()
  fit <- suppressMessages(if (family == "gaussian") {
    lme4::lmer(formula, frame, control = do.call(lme4::lmerControl, settings))
  } else {
    lme4::glmer(formula, frame, family, do.call(lme4::glmerControl, settings))
  })
  list(seconds = as.numeric(Sys.time() - start, units = "secs"),
       criterion = -2 * as.numeric(stats::logLik(fit)))
}

# What mgcv users would run: a smooth for each column of `x`, each participant and each item, with
# `k` functions for a random one. Value: `seconds` for the call alone.
bam_crossed <- function(y, time, x, subject, item, k) {
  curve <- as.vector(row(y))
  frame <- data.frame(y = as.vector(y), t = time[col(y)], x = x[curve, , drop = FALSE],
                      subject = factor(subject[curve]), item = factor(item[curve]))
  slopes <- sprintf("s(t, by = %s)", grep("^x", names(frame), value = TRUE))
  random <- sprintf("s(t, %s, bs = 'fs', m = 1, k = %d)", c("subject", "item"), k)
  loadNamespace("mgcv")
  start <- Sys.time()
  suppressWarnings(mgcv::bam(stats::reformulate(c("s(t)", slopes, random), "y"), data = frame,
                             discrete = TRUE))
  list(seconds = as.numeric(Sys.time() - start, units = "secs"))
}

# The classic model, by lmer without its costly check of derivatives. `fixed` and `random` are
# the (times x functions) bases. Value: the `criterion`, and `seconds` for the call alone.
lmer_classic <- function(y, subject, slope, fixed, random) {
  curve <- as.vector(row(y))
  by_slope <- function(basis) cbind(basis[col(y), ], slope[curve] * basis[col(y), ])
  frame <- data.frame(y = as.vector(y), subject = factor(subject[curve]))
  frame$X <- by_slope(fixed)
  frame$Z <- by_slope(random)
  control <- lme4::lmerControl(optimizer = "bobyqa", optCtrl = list(maxfun = 1e5),
                               calc.derivs = FALSE)
  start <- Sys.time()
  fit <- suppressMessages(lme4::lmer(y ~ 0 + X + (0 + Z | subject), frame, control = control))
  list(seconds = as.numeric(Sys.time() - start, units = "secs"), criterion = lme4::REMLcrit(fit))
}
