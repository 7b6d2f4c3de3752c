# Functional mixed models without a penalty, by lme4 and nlme:
#
#   y_i(t) = offset + (x_i (x) B(t))' beta + sum over terms of (z_i (x) C(t))' u[group_i] + e_i(t)
#
# where (x) is the Kronecker product, so coefficients run function by function within a column.
#
# Arguments of mixed_lmer, mixed_deviance and mixed_nlme
#   data    a list of
#     y, curve, point  one element per observation, in order of curve and then of time. `curve` is
#                      its row of x, and `point` its element of `time`, both counted from 1.
#     time, basis      the distinct times, and the (times x functions) values there
#     fixed, random    the columns of `basis` that are B, and those that are C
#     x                (curves x columns) fixed design
#     offset           NULL, or one element per observation
#     channels, more   NULL; or (observations x c) functional predictors, and a list of c matrices
#                      like x. An observation's design is x + sum of channels[, k] * more[[k]].
#     kept, held       NULL; or beta = held + kept %*% (the coefficients to estimate)
#   terms   independent terms, nested or crossed, with more groups first. Each is a list of
#     groups           each curve's group, counted from 1
#     z, more          (curves x r) random design, and what the channels add to it
#     frequencies      NULL for an unstructured covariance of u; see smooth_family for the other
#   reml    FALSE for maximum likelihood
#   start   NULL for R's own; or a list of `parameters`, a vector per term, and `memory`
#
# Value: a list of
#   criterion                 minus twice the (restricted) log-likelihood
#   coefficients, covariance  beta, and its model-based covariance
#   noise_variance
#   covariances, effects      for each term, the covariance of u and its (groups x r q) predictions
#   memory                    log(tau), where the noise has correlation exp(-|s - t| / tau)
#   evaluations, r_function

# Unstructured covariances and white noise, by a plain call of lmer. Also gives aic and bic.
mixed_lmer <- function(data, terms, reml = TRUE, start = NULL) {
  control <- lme4::lmerControl(
    optimizer = "bobyqa", optCtrl = list(maxfun = 1e5), calc.derivs = FALSE,
    check.nobs.vs.nRE = "ignore", check.nobs.vs.nlev = "ignore", check.scaleX = "ignore",
    check.rankX = "stop.deficient", check.conv.singular = "ignore"
  )
  if (!is.null(start)) {
    start <- unlist(start$parameters)
    control$optCtrl[c("rhobeg", "rhoend")] <- list(1e-3, 1e-8)
  }
  fit <- lme4::lmer(long_formula(terms), long_frame(data, terms), REML = reml,
                    control = control, start = start)
  c(read_lme4(fit, data, terms), r_function = "lme4::lmer")
}

long_formula <- function(terms) {
  bars <- sprintf("(0 + Z%d | g%d)", seq_along(terms), seq_along(terms))
  stats::reformulate(c("0", "X", "offset(known)", bars), "y")
}

read_lme4 <- function(fit, data, terms) {
  groups <- sprintf("g%d", seq_along(terms))
  if (!identical(names(lme4::getME(fit, "cnms")), groups)) stop("put terms with more groups first")
  noise <- stats::sigma(fit)^2
  c(all_coefficients(data, lme4::fixef(fit), noise * chol2inv(lme4::getME(fit, "RX"))),
    list(criterion = -2 * as.numeric(stats::logLik(fit)), noise_variance = noise,
         aic = stats::AIC(fit), bic = stats::BIC(fit),
         covariances = unname(lapply(lme4::VarCorr(fit), function(block) block[, , drop = FALSE])),
         effects = split_effects(as.vector(lme4::getME(fit, "b")), data, terms),
         evaluations = fit@optinfo$feval))
}

# Any covariance family, by searching lme4's deviance function over the family's parameters.
# `shape_bounds` is for smooth_family. `memory_bounds` is NULL for white noise.
mixed_deviance <- function(data, terms, reml = TRUE, start = NULL, shape_bounds = NULL,
                           memory_bounds = NULL) {
  serial <- !is.null(memory_bounds)
  space <- covariance_space(data, terms, shape_bounds)
  each <- space$each
  factors <- space$factors

  patterns <- time_patterns(data)
  model <- built_for <- NULL
  evaluations <- 0
  criterion <- function(parameters) {
    memory <- if (serial) utils::tail(parameters, 1)
    if (is.null(model) || !identical(memory, built_for)) {
      model <<- deviance_model(reduce_rows(data, patterns, memory), data, terms, each("pattern"), reml)
      built_for <<- memory
    }
    evaluations <<- evaluations + 1
    model$criterion(factors(parameters))
  }

  scaled <- c(unlist(each("scaled")), if (serial) FALSE)
  lower <- c(unlist(each("lower")), memory_bounds[1])
  upper <- c(unlist(each("upper")), memory_bounds[2])
  if (is.null(start)) {
    first <- c(unlist(each("start")), if (serial) log(typical_gap(data)))
    first <- common_scale(criterion, first, scaled)
  } else {
    first <- c(unlist(start$parameters), start$memory)
  }
  best <- search_minimum(criterion, pmin(pmax(first, lower), upper), lower, upper, scaled,
                         near = !is.null(start), precision = if (is.null(shape_bounds)) 1e-7 else 1e-4)

  value <- criterion(best)
  fit <- model$estimates()
  c(all_coefficients(data, fit$beta, fit$noise * fit$unscaled),
    list(criterion = value, noise_variance = fit$noise,
         covariances = lapply(factors(best), function(root) fit$noise * tcrossprod(root)),
         effects = fit$effects, memory = built_for,
         evaluations = evaluations, r_function = "lme4::mkLmerDevfun"))
}

# One unstructured term and serially correlated noise, by nlme. It cannot reach a singular
# covariance, and has no `start`.
mixed_nlme <- function(data, terms, reml = TRUE) {
  if (length(terms) != 1) stop("mixed_nlme takes one random term")
  long <- long_frame(data, terms)
  unit <- typical_gap(data)
  frame <- data.frame(y = long$y - long$known, X = long$X, Z = long$Z1, g = long$g1,
                      curve = factor(data$curve), t = data$time[data$point] / unit)
  columns <- function(prefix) c("0", grep(prefix, names(frame), value = TRUE))
  fit <- nlme::lme(
    stats::reformulate(columns("^X"), "y"), frame,
    random = list(g = nlme::pdLogChol(stats::reformulate(columns("^Z")))),
    correlation = nlme::corCAR1(form = ~ t | g / curve), method = if (reml) "REML" else "ML",
    control = nlme::lmeControl(msMaxIter = 500, msMaxEval = 5000, apVar = FALSE)
  )
  lag_one <- unname(stats::coef(fit$modelStruct$corStruct, unconstrained = FALSE))
  c(all_coefficients(data, nlme::fixef(fit), fit$varFix),
    list(criterion = -2 * as.numeric(stats::logLik(fit)), noise_variance = fit$sigma^2,
         covariances = list(fit$sigma^2 * as.matrix(fit$modelStruct$reStruct[[1]])),
         effects = list(as.matrix(nlme::ranef(fit))[levels(frame$g), , drop = FALSE]),
         memory = log(-unit / log(lag_one)), r_function = "nlme::lme"))
}

# ---- Covariance families ------------------------------------------------------------------------
# A family gives `factor(parameters)`, the square L for which cov(u) = noise variance * L L', and
# the `pattern` of cells of L that can be non-zero. L is proportional to the `scaled` parameters.

# All terms' families: `each(name)` lists a field, and `factors` reads their joined parameters.
covariance_space <- function(data, terms, shape_bounds) {
  families <- lapply(terms, function(term) {
    if (is.null(term$frequencies)) return(unstructured_family(ncol(term$z) * length(data$random)))
    smooth_family(ncol(term$z), term$frequencies, shape_bounds)
  })
  each <- function(name) lapply(families, `[[`, name)
  owner <- rep(seq_along(terms), lengths(each("start")))
  factors <- function(parameters) {
    lapply(seq_along(terms), function(j) families[[j]]$factor(parameters[which(owner == j)]))
  }
  list(each = each, factors = factors)
}

lower_triangle <- function(values, size) {
  root <- matrix(0, size, size)
  root[lower.tri(root, diag = TRUE)] <- values
  root
}

# The parameters are L's lower triangle by column, as lme4's theta, but of either sign.
unstructured_family <- function(size) {
  pattern <- lower.tri(diag(size), diag = TRUE)
  count <- sum(pattern)
  list(factor = function(parameters) lower_triangle(parameters, size), pattern = pattern,
       start = diag(size)[pattern], scaled = rep(TRUE, count),
       lower = rep(-Inf, count), upper = rep(Inf, count))
}

# The r terms have an unstructured covariance, which independent functions share out in proportion
# to (1 + reach f^2 / decay)^-decay. The last parameters are log(reach) and log(decay), and
# `bounds` has a row for each.
smooth_family <- function(r, frequencies, bounds) {
  between <- unstructured_family(r)
  q <- length(frequencies)
  factor <- function(parameters) {
    shape <- exp(utils::tail(parameters, 2))
    share <- (1 + shape[1] * frequencies^2 / shape[2])^-shape[2]
    kronecker(between$factor(utils::head(parameters, -2)), diag(sqrt(share / sum(share)), q))
  }
  list(factor = factor, pattern = kronecker(between$pattern, diag(q)) > 0,
       start = c(between$start, log(q^2 / 2), mean(bounds[2, ])),
       scaled = c(between$scaled, FALSE, FALSE),
       lower = c(between$lower, bounds[, 1]), upper = c(between$upper, bounds[, 2]))
}

# ---- Designs ------------------------------------------------------------------------------------

row_kronecker <- function(a, b) {
  a[, rep(seq_len(ncol(a)), each = ncol(b)), drop = FALSE] *
    b[, rep(seq_len(ncol(b)), ncol(a)), drop = FALSE]
}

# The basis at some observations, followed by its product with each channel.
channel_basis <- function(data, at) {
  basis <- data$basis[data$point[at], , drop = FALSE]
  if (is.null(data$channels)) return(basis)
  row_kronecker(cbind(1, data$channels[at, , drop = FALSE]), basis)
}

# `rows` has y, curve and channel_basis, with an element or a row for each row of the design.
all_rows <- function(data) {
  list(y = data$y, curve = data$curve, basis = channel_basis(data, seq_along(data$y)))
}

offsets <- function(data) if (is.null(data$offset)) numeric(length(data$y)) else c(data$offset)

expand <- function(pieces, rows, functions) {
  size <- ncol(rows$basis) / length(pieces)
  Reduce(`+`, lapply(seq_along(pieces), function(k) {
    row_kronecker(pieces[[k]][rows$curve, , drop = FALSE],
                  rows$basis[, (k - 1) * size + functions, drop = FALSE])
  }))
}

fixed_design <- function(rows, data) {
  X <- expand(c(list(data$x), data$more), rows, data$fixed)
  if (is.null(data$kept)) return(list(y = as.vector(rows$y), X = X))
  list(y = as.vector(rows$y - X %*% data$held), X = X %*% data$kept)
}

random_design <- function(term, rows, data) expand(c(list(term$z), term$more), rows, data$random)

# y, the offset `known`, X, and each term's matrix and factor: Z1, g1, Z2, g2 and so on.
long_frame <- function(data, terms) {
  rows <- all_rows(data)
  fixed <- fixed_design(rows, data)
  frame <- data.frame(y = fixed$y, known = offsets(data))
  frame$X <- fixed$X
  for (j in seq_along(terms)) {
    frame[[paste0("Z", j)]] <- random_design(terms[[j]], rows, data)
    frame[[paste0("g", j)]] <- factor(terms[[j]]$groups[data$curve])
  }
  frame
}

all_coefficients <- function(data, beta, covariance) {
  if (is.null(data$kept)) return(list(coefficients = as.array(beta), covariance = covariance))
  list(coefficients = as.array(as.vector(data$held + data$kept %*% beta)),
       covariance = data$kept %*% tcrossprod(covariance, data$kept))
}

split_effects <- function(b, data, terms) {
  widths <- vapply(terms, function(term) ncol(term$z) * length(data$random), 1)
  counts <- vapply(terms, function(term) max(term$groups), 1)
  pieces <- split(b, rep(seq_along(terms), widths * counts))
  lapply(seq_along(terms), function(j) matrix(pieces[[j]], counts[j], byrow = TRUE))
}

typical_gap <- function(data) stats::median(diff(data$time[data$point])[diff(data$curve) == 0])

# ---- Fewer rows, the same likelihood ------------------------------------------------------------

# The curves that share their times and channels, with their values as columns.
time_patterns <- function(data) {
  at <- split(seq_along(data$y), data$curve)
  values <- split(data$y - offsets(data), data$curve)
  key <- vapply(at, function(own) paste(data$point[own], collapse = " "), "")
  alike <- split(seq_along(at), if (is.null(data$channels)) key else seq_along(at))
  lapply(unname(alike), function(curves) {
    first <- at[[curves[1]]]
    list(curves = curves, points = data$point[first], basis = channel_basis(data, first),
         y = do.call(cbind, values[curves]))
  })
}

# White noise stays white under a rotation. Rotating each curve so that its basis is triangular
# leaves rows beyond the basis that hold noise alone, and only their sum of squares matters. Where
# the basis is orthogonal the triangle is diagonal, which makes Z sparse.
reduce_rows <- function(data, patterns, memory = NULL) {
  # With the random functions first, Z is zero in all but the first rows.
  width <- ncol(patterns[[1]]$basis)
  columns <- positions(union(data$random, data$fixed), ncol(data$basis), width)
  pieces <- lapply(patterns, function(pattern) {
    both <- cbind(pattern$basis, pattern$y)
    white <- whiten(both, data$time[pattern$points], memory)
    rotation <- qr(white$rows[, columns, drop = FALSE], tol = 0)
    rotated <- qr.qty(rotation, white$rows)
    top <- seq_len(min(nrow(both), length(columns)))
    functions <- seq_len(width)
    basis <- rotated[top, functions, drop = FALSE]
    basis[abs(basis) < 1e-11 * max(abs(basis))] <- 0
    list(basis = basis[rep(top, length(pattern$curves)), , drop = FALSE],
         y = as.vector(rotated[top, -functions]), curve = rep(pattern$curves, each = length(top)),
         squares = sum(rotated[-top, -functions]^2),
         log_determinant = length(pattern$curves) * white$log_determinant)
  })
  joined <- function(name) unlist(lapply(pieces, `[[`, name))
  list(basis = do.call(rbind, lapply(pieces, `[[`, "basis")), y = joined("y"),
       curve = joined("curve"), squares = sum(joined("squares")), serial = !is.null(memory),
       log_determinant = sum(joined("log_determinant")))
}

# Rows whose noise is independent, and the log determinant of its correlation before.
whiten <- function(rows, time, memory) {
  if (is.null(memory)) return(list(rows = rows, log_determinant = 0))
  root <- chol(exp(-abs(outer(time, time, "-")) / exp(memory)))
  list(rows = backsolve(root, rows, transpose = TRUE), log_determinant = 2 * sum(log(diag(root))))
}

# ---- lme4's deviance function -------------------------------------------------------------------

# What mkLmerDevfun needs of the random terms. Its theta lists the cells of each term's pattern.
random_terms <- function(rows, data, terms, patterns) {
  Zt <- lapply(terms, function(term) {
    Z <- random_design(term, rows, data)
    cells <- which(Z != 0, arr.ind = TRUE)
    before <- (term$groups[rows$curve[cells[, 1]]] - 1) * ncol(Z)
    Matrix::sparseMatrix(before + cells[, 2], cells[, 1], x = Z[cells],
                         dims = c(max(term$groups) * ncol(Z), nrow(Z)))
  })
  ends <- cumsum(vapply(patterns, sum, 1))
  Lambdat <- Matrix::bdiag(lapply(seq_along(terms), function(j) {
    cells <- which(patterns[[j]], arr.ind = TRUE)
    block <- Matrix::sparseMatrix(cells[, 2], cells[, 1], dims = dim(patterns[[j]]),
                                  x = ends[j] - nrow(cells) + seq_len(nrow(cells)))
    Matrix::kronecker(Matrix::Diagonal(max(terms[[j]]$groups)), block)
  }))
  Lambdat <- methods::as(methods::as(Lambdat, "generalMatrix"), "CsparseMatrix")
  Lind <- as.integer(Lambdat@x)
  Lambdat@x <- rep(1, length(Lind))
  list(Zt = do.call(rbind, Zt), Lambdat = Lambdat, Lind = Lind, theta = rep(1, max(ends)),
       lower = rep(-Inf, max(ends)))
}

# One call of lme4's deviance function. `at(factors)` gives its log determinant and penalised sum
# of squares, and the other functions read the last evaluation. A `ridge` is a square matrix of
# further rows for the fixed design.
lme4_model <- function(rows, data, terms, patterns, reml, ridge = NULL) {
  fixed <- fixed_design(rows, data)
  random <- random_terms(rows, data, terms, patterns)
  if (!is.null(ridge)) {
    p <- ncol(fixed$X)
    fixed <- list(y = c(fixed$y, numeric(p)), X = rbind(fixed$X, ridge))
    random$Zt <- cbind(random$Zt, Matrix::sparseMatrix(integer(), integer(), x = numeric(),
                                                       dims = c(nrow(random$Zt), p)))
  }
  frame <- stats::model.frame(y ~ 1, fixed["y"])
  deviance <- lme4::mkLmerDevfun(frame, fixed$X, random, REML = reml, start = random$theta + 0)
  predictor <- environment(deviance)$pp
  response <- environment(deviance)$resp
  list(
    at = function(factors) {
      deviance(unlist(Map(`[`, factors, patterns)))
      c(predictor$ldL2() + reml * predictor$ldRX2(), response$wrss() + predictor$sqrL(1))
    },
    estimates = function() {
      list(beta = predictor$beta(1), effects = split_effects(predictor$b(1), data, terms),
           unscaled = chol2inv(predictor$RX()))
    },
    quadratic = function() list(beta = predictor$beta(1), root = predictor$RX()),
    # The predictions when the fixed effects are `beta`, not this model's own estimate.
    effects_at = function(beta) {
      U <- predictor$Lambdat %*% random$Zt
      normal <- Matrix::Cholesky(Matrix::tcrossprod(U), Imult = 1)
      u <- Matrix::solve(normal, U %*% (fixed$y - fixed$X %*% beta), system = "A")
      split_effects(as.vector(Matrix::crossprod(predictor$Lambdat, u)), data, terms)
    }
  )
}

# Which rows belong to groups whose every row holds one function? If the covariance does not link
# functions either, those rows split into one small model per function.
separable_rows <- function(rows, data, terms) {
  smooth <- !any(vapply(terms, function(term) is.null(term$frequencies), TRUE))
  leading <- identical(data$fixed, seq_len(ncol(rows$basis))) &&
    identical(data$random, seq_along(data$random))
  if (rows$serial || !smooth || !leading) return(logical(length(rows$y)))
  tangled <- seq_len(nrow(data$x)) %in% rows$curve[rowSums(rows$basis != 0) != 1]
  repeat {
    before <- sum(tangled)
    for (term in terms) tangled <- term$groups %in% term$groups[tangled]
    if (sum(tangled) == before) return(!tangled[rows$curve])
  }
}

# The same as lme4_model, from independent parts that share only the fixed effects. At a given
# covariance each part's penalised sum of squares is a quadratic in them, which lme4 gives, and
# these add up. A part need not identify them, so it gets a ridge, which is taken off again.
model_in_parts <- function(rows, data, terms, patterns, reml, separable) {
  size <- length(data$fixed)
  q <- length(data$random)
  ridge <- 1e-3
  part <- function(chosen, functions) {
    random <- which(functions <= q)
    # A function without random curves has a covariance of zero.
    weight <- as.numeric(length(random) > 0)
    if (!weight) random <- 1L
    cut <- function(blocks) {
      lapply(blocks, function(block) {
        own <- positions(pmin(functions[random], q), q, nrow(block))
        block[own, own, drop = FALSE]
      })
    }
    own <- list(y = rows$y[chosen], curve = rows$curve[chosen],
                basis = rows$basis[chosen, functions, drop = FALSE])
    levels <- lapply(terms, function(term) sort(unique(term$groups[own$curve])))
    local <- Map(function(term, seen) list(z = term$z, groups = match(term$groups, seen, 1)),
                 terms, levels)
    design <- list(x = data$x, fixed = seq_along(functions), random = random)
    model <- lme4_model(own, design, local, cut(patterns), FALSE,
                        diag(ridge, ncol(data$x) * length(functions)))
    list(model = model, factors = function(factors) lapply(cut(factors), `*`, weight),
         columns = positions(functions, size, size * ncol(data$x)), levels = levels,
         modes = if (weight) functions[random])
  }
  seen <- which(colSums(rows$basis[separable, , drop = FALSE] != 0) > 0)
  parts <- lapply(seen, function(k) part(separable & rows$basis[, k] != 0, k))
  if (!all(separable)) parts <- c(parts, list(part(!separable, seq_len(size))))

  beta <- root <- NULL
  at <- function(factors) {
    information <- diag(0, size * ncol(data$x))
    pull <- numeric(nrow(information))
    fits <- lapply(parts, function(part) {
      c(list(totals = part$model$at(part$factors(factors))), part$model$quadratic())
    })
    for (j in seq_along(parts)) {
      own <- parts[[j]]$columns
      square <- crossprod(fits[[j]]$root)
      information[own, own] <- information[own, own] + square - diag(ridge^2, length(own))
      pull[own] <- pull[own] + square %*% fits[[j]]$beta
    }
    if (!is.null(data$kept)) {
      pull <- crossprod(data$kept, pull - information %*% data$held)
      information <- crossprod(data$kept, information %*% data$kept)
    }
    root <<- chol(information)
    beta <<- as.vector(backsolve(root, backsolve(root, pull, transpose = TRUE)))
    whole <- whole_beta()
    totals <- Map(function(part, fit) {
      own <- whole[part$columns]
      fit$totals + c(0, sum((fit$root %*% (own - fit$beta))^2) - ridge^2 * sum(own^2))
    }, parts, fits)
    Reduce(`+`, totals) + c(reml * 2 * sum(log(diag(root))), 0)
  }
  whole_beta <- function() {
    if (is.null(data$kept)) beta else as.vector(data$held + data$kept %*% beta)
  }
  estimates <- function() {
    effects <- lapply(terms, function(term) matrix(0, max(term$groups), ncol(term$z) * q))
    for (part in Filter(function(part) length(part$modes), parts)) {
      own <- part$model$effects_at(whole_beta()[part$columns])
      for (j in seq_along(terms)) {
        effects[[j]][part$levels[[j]], positions(part$modes, q, ncol(effects[[j]]))] <- own[[j]]
      }
    }
    list(beta = beta, effects = effects, unscaled = chol2inv(root))
  }
  list(at = at, estimates = estimates)
}

# Where some of `size` functions stand among `total` coefficients.
positions <- function(functions, size, total) {
  as.vector(outer(functions, seq.int(0, total - 1, size), "+"))
}

# lme4 sees only the reduced rows, so the criterion is put together with the full count.
deviance_model <- function(rows, data, terms, patterns, reml) {
  separable <- separable_rows(rows, data, terms)
  model <- if (any(separable)) {
    model_in_parts(rows, data, terms, patterns, reml, separable)
  } else {
    lme4_model(rows, data, terms, patterns, reml)
  }
  rank <- if (is.null(data$kept)) ncol(data$x) * length(data$fixed) else ncol(data$kept)
  df <- length(data$y) - reml * rank
  noise <- NULL
  list(
    criterion = function(factors) {
      parts <- model$at(factors)
      noise <<- (parts[2] + rows$squares) / df
      rows$log_determinant + parts[1] + df * (1 + log(2 * pi * noise))
    },
    estimates = function() c(model$estimates(), noise = noise)
  )
}

# ---- The search ---------------------------------------------------------------------------------

# Multiply the scaled parameters by the one number that fits best.
common_scale <- function(criterion, parameters, scaled) {
  at <- function(log_scale) ifelse(scaled, exp(log_scale), 1) * parameters
  at(stats::optimize(function(s) criterion(at(s)), c(-3, 7), tol = 0.3)$minimum)
}

# bobyqa, down to steps of `precision`. From a start that is `near`, its first steps are small.
search_minimum <- function(criterion, first, lower, upper, scaled, near, precision) {
  unit <- ifelse(scaled, max(abs(first[scaled]), 0.05) / 2, 1)
  control <- list(rhobeg = if (near) 100 * precision else 0.4, rhoend = precision, maxfun = 1e5,
                  npt = 2 * length(first) + 1)
  best <- unit * minqa::bobyqa(first / unit, function(p) criterion(unit * p), lower / unit,
                               upper / unit, control)$par
  # bobyqa moves a start that lies close to a bound.
  if (near && criterion(first) < criterion(best)) first else best
}
