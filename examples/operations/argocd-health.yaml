# Teaches Argo CD the health of Stackgate's kinds. Merge it into Argo CD's own ConfigMap:
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file argocd-health.yaml
#
# That replaces any `resource.customizations` there; if you have one, add this entry to it instead.
data:
  resource.customizations: |
    "stackgate.dev/*":
      health.lua: |
        if obj.kind == "TemplateRevision" or obj.kind == "VersionSetRevision" then
          return { status = "Healthy" }
        end

        local status = obj.status or {}
        if status.observedGeneration ~= obj.metadata.generation then
          return { status = "Progressing", message = "Waiting for Stackgate to see this change" }
        end

        local holds, reason, message = {}, nil, nil
        for _, condition in ipairs(status.conditions or {}) do
          holds[condition.type] = condition.status == "True"
          if condition.type == "Ready" then
            reason = condition.reason
            message = condition.reason .. ": " .. condition.message
          end
        end

        if holds.Skipped then
          return { status = "Suspended", message = "stackgate.dev/skip is set" }
        elseif reason == "RolloutPaused" then
          return { status = "Suspended", message = message }
        elseif holds.Stalled then
          return { status = "Degraded", message = message }
        elseif holds.Ready then
          return { status = "Healthy", message = message }
        end
        return { status = "Progressing", message = message }
