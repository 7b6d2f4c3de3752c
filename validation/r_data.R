dti <- function() {
  c(list(cca = unclass(refund::DTI$cca)), refund::DTI[c("ID", "visit", "case", "sex", "pasat")])
}

cd4 <- function() list(count = unname(unclass(refund::cd4)), month = as.numeric(colnames(refund::cd4)))
