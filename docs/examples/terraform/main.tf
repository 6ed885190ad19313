# Drains a node pool before it is destroyed or replaced.
#
# terraform_data stands in for the pool, so that this runs with no provider. Copy the provisioner
# into your own pool's resource, and set POOL to self.arn on EKS, or self.id on GKE and AKS.

variable "pool_id" {
  type = string
}

resource "terraform_data" "pool" {
  input            = var.pool_id
  triggers_replace = var.pool_id

  provisioner "local-exec" {
    when        = destroy
    environment = { POOL = self.output }

    # Exit code 4 says that the pool or its cluster is gone already.
    command = "nodepools drain \"$POOL\" --stop-growth --timeout 30m --progress || [ $? -eq 4 ]"
  }
}
