"""The fields of Pods and Nodes, and the types that Kueue and Karmada take from Kubernetes."""

from apportion._manifests.fields.entries import group, inert, resource, unmodelled
from apportion._manifests.fields.table import features

EXPRESSION = group("key operator values")
SELECTOR = group("matchLabels", matchExpressions=EXPRESSION)
TAINT = group("key value effect", "timeAdded")
TOLERATION = group("key operator value effect", "tolerationSeconds")
CONDITION = group("type status reason message lastTransitionTime observedGeneration")
_NODE_TERM = group(matchExpressions=EXPRESSION, matchFields=EXPRESSION)
NODE_SELECTOR = group(nodeSelectorTerms=_NODE_TERM)

_POD_TERM = group(
    "topologyKey namespaces matchLabelKeys mismatchLabelKeys",
    labelSelector=SELECTOR,
    namespaceSelector=SELECTOR,
)
_POD_AFFINITY = group(
    requiredDuringSchedulingIgnoredDuringExecution=_POD_TERM,
    preferredDuringSchedulingIgnoredDuringExecution=group("weight", podAffinityTerm=_POD_TERM),
)
_NODE_AFFINITY = group(
    requiredDuringSchedulingIgnoredDuringExecution=NODE_SELECTOR,
    preferredDuringSchedulingIgnoredDuringExecution=group("weight", preference=_NODE_TERM),
)
_RESOURCES = group("requests limits", "claims")  # a claim is one of the Pod's resourceClaims
_CONTAINER = group(
    "name image restartPolicy",
    """command args workingDir env envFrom resizePolicy restartPolicyRules volumeMounts
    volumeDevices livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath
    terminationMessagePolicy imagePullPolicy securityContext stdin stdinOnce tty""",
    resources=_RESOURCES,
    ports=group("containerPort hostPort hostIP protocol", "name"),
)
_DISKS = "awsElasticBlockStore azureDisk cinder gcePersistentDisk iscsi rbd"
_VOLUME = group(
    "name ephemeral",
    """azureFile cephfs configMap csi downwardAPI emptyDir fc flexVolume flocker gitRepo glusterfs
    hostPath image nfs photonPersistentDisk portworxVolume projected quobyte scaleIO secret
    storageos vsphereVolume""",
    persistentVolumeClaim=group("claimName", "readOnly"),
    **dict.fromkeys(_DISKS.split(), unmodelled(features.INLINE_DISKS)),
)
POD_SPEC = group(
    """nodeName nodeSelector hostNetwork overhead preemptionPolicy priority priorityClassName
    runtimeClassName schedulerName""",
    """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
    ephemeralContainers hostAliases hostIPC hostPID hostUsers hostname hostnameOverride
    imagePullSecrets os readinessGates restartPolicy securityContext serviceAccount
    serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
    terminationGracePeriodSeconds""",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_RESOURCES,
    volumes=_VOLUME,
    tolerations=TOLERATION,
    schedulingGates=group("name"),
    affinity=group(
        nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY
    ),
    topologySpreadConstraints=group(
        """topologyKey maxSkew whenUnsatisfiable minDomains nodeAffinityPolicy nodeTaintsPolicy
        matchLabelKeys""",
        labelSelector=SELECTOR,
    ),
    resourceClaims=group("name resourceClaimName resourceClaimTemplateName"),
    schedulingGroup=unmodelled(features.POD_GROUPS),
    workloadRef=unmodelled(features.POD_GROUPS),
)
POD_TEMPLATE = group("metadata", spec=POD_SPEC)
POD = resource(modelled="status", spec=POD_SPEC)
NODE = resource(
    spec=group(
        "unschedulable", "configSource externalID podCIDR podCIDRs providerID", taints=TAINT
    ),
    status=group(
        "allocatable capacity conditions images",
        """addresses config daemonEndpoints declaredFeatures features nodeInfo phase
        runtimeHandlers volumesAttached volumesInUse""",
    ),
)
UNREAD_CONDITION = inert("type status reason message lastTransitionTime observedGeneration")
