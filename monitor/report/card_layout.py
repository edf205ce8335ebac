"""The fields of the CHAI Applied Model Card, in the order of its schema, version 0.2."""

from typing import NamedTuple

NOT_GIVEN = "Not given"
CREDIT = (
    "The fields are those of the Applied Model Card, version 0.2, of the Coalition for Health AI (CHAI). "
    "Copyright (c) 2024 Coalition for Health AI, Inc., used under the licence at mc.chai.org/LICENSE. "
    "CHAI has not reviewed this card, and it does not show that the model meets any law or standard."
)


class Field(NamedTuple):
    key: str
    """In the configuration."""
    element: str
    """Its path in the XML, from its part."""
    label: str


class Part(NamedTuple):
    title: str
    element: str
    """Its path in the XML, from the root."""
    fields: list[Field]


def _part(title: str, element: str, *fields: tuple[str, str, str]) -> Part:
    return Part(title, element, [Field(*field) for field in fields])


BEFORE_METRICS = [
    _part(
        "The model",
        "BasicInfo",
        ("name", "ModelName", "Name"),
        ("developer", "ModelDeveloper", "Developer"),
        ("developer_contact", "DeveloperContact", "Developer's contact"),
    ),
    _part(
        "Release",
        "ReleaseInfo",
        ("release_stage", "ReleaseStage", "Stage"),
        ("release_date", "ReleaseDate", "Date"),
        ("release_version", "ReleaseVersion", "Developer's version"),
        ("global_availability", "GlobalAvailability", "Global availability"),
        ("ehr_compatibility", "EHRCompatibility/EHR", "EHR compatibility"),
        ("regulatory_approval", "RegulatoryApproval", "Regulatory approval"),
    ),
    _part("Summary", "ModelSummary", ("summary", "Summary", "Summary"), ("keywords", "Keywords/Keyword", "Keywords")),
    _part(
        "Uses and directions",
        "UsesAndDirections",
        ("intended_use", "IntendedUseAndWorkflow", "Intended use and workflow"),
        ("intended_users", "PrimaryIntendedUsers", "Primary intended users"),
        ("how_to_use", "HowToUse", "How to use it"),
        ("patient_population", "TargetedPatientPopulation", "Targeted patients"),
        ("out_of_scope", "CautionedOutOfScopeSettings", "Out-of-scope settings and uses"),
    ),
    _part(
        "Warnings",
        "Warnings",
        ("known_risks", "KnownRisksAndLimitations", "Known risks and limitations"),
        ("known_biases", "KnownBiasesOrEthicalConsiderations", "Known biases or ethical considerations"),
        ("risk_level", "ClinicalRiskLevel", "Clinical risk level"),
    ),
    _part(
        "Facts about the system",
        "TrustIngredients/AISystemFacts",
        ("outcomes_and_outputs", "OutcomesAndOutputs", "Outcomes and outputs"),
        ("model_type", "ModelType", "Model type"),
        ("foundation_models", "FoundationModels", "Foundation models"),
        ("input_data_source", "InputDataSource", "Source of the input data"),
        ("data_types", "OutputAndInputDataTypes", "Types of output and input data"),
        ("development_data", "DevelopmentDataCharacterization", "Development data"),
        ("bias_mitigation", "BiasMitigationApproaches", "Bias mitigation"),
        ("ongoing_maintenance", "OngoingMaintenance", "Ongoing maintenance"),
        ("security", "Security", "Security"),
        ("transparency", "Transparency", "Transparency"),
    ),
    _part(
        "Transparency information",
        "TrustIngredients/TransparencyInformation",
        ("funding_source", "FundingSource", "Funding source"),
        ("third_party_information", "ThirdPartyInformation", "Third parties"),
        ("stakeholders_consulted", "StakeholdersConsulted", "Stakeholders consulted"),
    ),
]
# Each of these has the fields of a key metric.
KEY_METRICS = [
    Field("usefulness", "KeyMetrics/UsefulnessUsabilityEfficacy", "Usefulness, usability and efficacy"),
    Field("fairness", "KeyMetrics/FairnessEquity", "Fairness and equity"),
    Field("safety", "KeyMetrics/SafetyReliability", "Safety and reliability"),
]
OF_A_KEY_METRIC = [
    Field("goal", "MetricGoal", "Goal"),
    Field("result", "Results", "Result"),
    Field("interpretation", "Interpretation", "Interpretation"),
    Field("test_type", "TestType", "Test type"),
    Field("testing_data", "TestingDataDescription", "Testing data"),
    Field("validation_process", "ValidationProcessAndJustification", "Validation process"),
]
AFTER_METRICS = [
    _part(
        "Resources",
        "Resources",
        ("evaluation_references", "EvaluationReferences", "Evaluation references"),
        ("clinical_trial", "ClinicalTrial", "Clinical trial"),
        ("publications", "PeerReviewedPublications", "Peer-reviewed publications"),
        ("reimbursement_status", "ReimbursementStatus", "Reimbursement status"),
        ("patient_consent", "PatientConsentOrDisclosure", "Patient consent or disclosure"),
    ),
    _part("Bibliography", "", ("bibliography", "Bibliography", "Sources")),
]
