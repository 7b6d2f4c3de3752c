by_mfpca_sc <- function(y, id, visit) {
  fit <- refund::mfpca.sc(Y = y, id = as.vector(id), visit = as.vector(visit))
  lapply(1:2, function(level) {
    list(functions = as.matrix(fit$efunctions[[level]]), values = as.array(fit$evalues[[level]]),
         scores = as.matrix(fit$scores[[level]]))
  })
}
