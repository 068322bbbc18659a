"""Finds health data: conditions, allergies and medication.

A term is found by the lists of names here, which are model-written, or by a frame such as "allergic to …". A
word with an everyday sense counts only if it is said to be someone's.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from memorybase.privacy.detect.credentials import FUNCTION_WORDS
from memorybase.privacy.detect.text import HAN, Finding, Text, any_of, lead_in, pattern, patterns, word_set
from memorybase.privacy.sensitivity import SensitiveKind

_CONDITIONS = word_set("""
    adhd alcoholism als alzheimer's alzheimers anaemia anemia aneurysm angina anorexia anxiety apnea
    apnoea appendicitis arrhythmia arthritis asperger's asthma autism back_pain bipolar bronchitis bulimia
    cancer cataracts celiac cerebral_palsy chemo chemotherapy chest_pain chlamydia chronic_fatigue
    chronic_pain cirrhosis coeliac colitis concussion copd covid covid-19 crohn's crohns cystic_fibrosis
    dementia depression dermatitis diabetes dialysis down_syndrome dyslexia eating_disorder eczema
    emphysema endometriosis epilepsy fibrillation fibromyalgia gastritis gerd glaucoma gonorrhea gout
    haemophilia hashimoto's hearing_loss heart_attack heart_condition heart_disease heart_failure
    hemophilia hepatitis hernia herpes high_blood_pressure high_cholesterol hiv hypertension
    hyperthyroidism hypothyroidism ibs infertility insomnia ivf kidney_disease kidney_failure
    kidney_stones leukaemia leukemia liver_disease low_blood_pressure lupus lyme_disease lymphoma malaria
    melanoma meningitis migraine migraines miscarriage multiple_sclerosis narcolepsy obesity ocd
    osteoarthritis osteoporosis panic_attacks parkinson's parkinsons pcos pneumonia prediabetes psoriasis
    psychosis ptsd reflux schizophrenia sciatica scoliosis seizures sickle_cell stomach_pain syphilis
    tinnitus tuberculosis tumor tumour ulcer ulcers vertigo hay_fever personality_disorder panic_disorder
    depressive_disorder dysphoria transplant mastectomy hysterectomy
""")
_STATES = word_set("""
    anaemic anemic anorexic asthmatic autistic bipolar bulimic celiac coeliac diabetic dyslexic epileptic
    gluten_intolerant gluten-intolerant hiv_positive hiv-positive hypertensive immunocompromised
    lactose_intolerant lactose-intolerant paraplegic prediabetic pregnant schizophrenic colorblind
    clinically_depressed
""")
_QUALIFIERS = word_set("""
    acid acute advanced atrial bipolar bladder blood bone borderline bowel brain breast cervical chronic
    clinical colon early-onset generalised generalized gestational heart kidney liver long lung major mild
    ovarian pancreatic postnatal postpartum prostate rheumatoid seasonal severe skin sleep social stomach
    terminal testicular throat thyroid ulcerative
""")
_DRUGS = word_set("""
    adderall albuterol allopurinol alprazolam ambien amitriptyline amlodipine amoxicillin antibiotics
    antidepressants antipsychotics apixaban aripiprazole aspirin atenolol atorvastatin beta_blockers
    birth_control blood_thinners buprenorphine bupropion citalopram clonazepam clopidogrel codeine
    diazepam duloxetine eliquis epipen escitalopram estradiol fluoxetine furosemide gabapentin humira
    ibuprofen inhaler insulin lamotrigine levothyroxine lexapro lipitor lisinopril lithium lorazepam
    losartan metformin methadone methotrexate methylphenidate metoprolol mirtazapine montelukast morphine
    naproxen olanzapine omeprazole oxycodone ozempic pantoprazole paracetamol paroxetine penicillin
    prednisone pregabalin propranolol prozac quetiapine risperidone ritalin rosuvastatin salbutamol
    semaglutide sertraline simvastatin statins sumatriptan tamoxifen testosterone tramadol trazodone
    valium venlafaxine vyvanse warfarin wegovy wellbutrin xanax zoloft zolpidem
""")
# These have an everyday sense too, or are talked about by everyone. They count only as someone's.
_EVERYDAY = word_set("""
    als angina anxiety bipolar cancer concussion covid covid-19 depression fibrillation gerd gout insomnia
    malaria obesity ocd reflux seizures transplant vertigo antibiotics aspirin birth_control ibuprofen inhaler
    lithium paracetamol penicillin testosterone
""")
_CHINESE_CONDITIONS = word_set("""
    糖尿病 高血压 低血压 高血脂 低血糖 心脏病 冠心病 心梗 脑梗 中风 哮喘 癫痫 抑郁症 焦虑症 强迫症 自闭症
    多动症 失眠症 双相情感障碍 精神分裂症 癌症 肺癌 胃癌 肝癌 肠癌 乳腺癌 甲状腺癌 白血病 肿瘤 艾滋病 乙肝
    丙肝 肝炎 肺炎 胃炎 鼻炎 肾炎 关节炎 肺结核 痛风 贫血 甲亢 甲减 偏头痛 胃溃疡 胃病 肾病 肾结石 湿疹
    帕金森 阿尔茨海默 新冠 脂肪肝 颈椎病 腰椎间盘突出 乳糖不耐受 骨质疏松
""")
_CHINESE_DRUGS = word_set("""
    胰岛素 二甲双胍 舍曲林 氟西汀 阿司匹林 布洛芬 华法林 他汀 阿托伐他汀 氨氯地平 硝苯地平 奥美拉唑 优甲乐
    阿莫西林 降压药 降糖药 安眠药 抗抑郁药 避孕药 化疗 放疗 透析
""")


_CONDITION = (
    rf"(?:(?:{any_of(_QUALIFIERS)}|(?:type|stage)[ -](?:[1-4]|i{{1,3}}|iv|one|two)) ){{0,3}}"
    rf"(?:(?P<state>{any_of(_STATES)})|{any_of(_CONDITIONS)})"
    r"(?: (?:disease|disorder|syndrome|type [12]|[bc]\b))?"
)
_DOSE = r"\d{1,5}(?:\.\d{1,3})? ?(?:mg|mcg|µg|ml|iu|units|milligrams)\b"
_DRUG = rf"(?:{_DOSE} (?:of )?)?(?P<drug>{any_of(_DRUGS)})(?: {_DOSE})?"
_TERM = pattern(rf"\b(?:{_CONDITION}|{_DRUG})\b")
_FILLER = r"(?: (?:an?|the|some|bad|really|very|also|now|still|just|been|recently|daily|both|not|no)){0,3} "
_HAS = lead_in(
    r"\b(?:ha(?:s|ve|d|ving)|[a-z]'ve|got|gets?|developed|caught|contracted|survived|beat|battl(?:es|ed|ing)"
    r"|fight(?:s|ing)|manag(?:es?|ing)|experienc(?:es?|ed|ing)|underwent|undergo(?:es|ing)|started|starts"
    r"|(?:suffer|recover|died|remission)[a-z]{0,3} (?:from|of)"
    r"|(?:struggl|liv|deal|cop|diagnos)[a-z]{1,4} with"
    r"|(?:treat|medic|therap|positive|surgery|hospitali|pills)[a-z]{0,7} for"
    r"|(?:history|diagnosis|complain[a-z]{0,3}) of|allerg(?:y|ies) and"
    rf"|my|his|her|(?<!it)(?<!that)(?<!what)(?<!here)'s|(?:is|am|'m) on){_FILLER}"
    r"|(?:conditions?|history|health|illness)[\"': \[]{2,6}"
)
_IS = lead_in(
    rf"(?:\b(?:is|am|are|was|were|be|being|been|became|got|im|as an?)|'m|'s|'re|(?:weeks|months)){_FILLER}|^"
)
_TAKES = lead_in(
    r"(?:\b(?:is|am|are|was|been|be|still|put [a-z]{2,4})|'m|'s|^)(?: now| also| currently)? ?on "
    r"|\b(?:tak(?:es?|en|ing)|took|us(?:es?|ed|ing)|prescribed(?: me| him| her)?"
    r"|started(?: on)?|stopped|needs?|injects?|carr(?:y|ies)"
    rf"|(?:prescription|dose) (?:for|of)|switched to|my|his|her){_FILLER}"
)
_NOT_AN_ILLNESS = pattern(
    r"[ -](?:research|awareness|charity|charities|ward|foundation|society|study|studies|sign|horoscope|season"
    r"|moon|rising|batter|mining|ion|pause|dataset|model|project|friendly|polic|vaccine|restriction"
    r"|as [a-z]{1,5} (?:star |zodiac )?sign|about)"
)
_JOINT = pattern(r",? (?:and|or|with|for) (?:an? )?|, |\", ?\"")

_STOPS = FUNCTION_WORDS | word_set("""
    last next years ago today yesterday recently daily twice once per though although according avoid avoids
    carries takes needs loves likes prefers lives works eats uses wants gets makes says said got keeps hates
    unknown none null n/a true false known nka several many multiple certain other various such severe mild
    serious bad seasonal food common new earlier anymore either
""")
_WORD = rf"(?!{any_of(_STOPS)}(?![\w'-]))[a-zà-ÿ][a-zà-ÿ\d'-]{{1,24}}+"
_THING = rf"(?:type [12] |stage [1-4] )?{_WORD}(?: {_WORD}){{0,2}}"
_ENDS_ITEM = r"(?=[.,;!?)\"\n]|\Z| (?:and|or|but|so|since|too|as|which|in|with)\b)"
_LIST = rf"{_THING}(?:(?:,? (?:and|or) |, |\", ?\")(?!(?:{any_of(_STATES)})\b){_THING}{_ENDS_ITEM}){{0,8}}"
_ARTICLE = r"(?:(?:an?|the|all|most|some|both|certain|severe|mild|seasonal) ){0,2}"
_BODY_PART = "(?:leg|arm|wrist|ankle|hip|rib|foot|knee|shoulder|collarbone|acl|ligament)"
_FRAME_WORDS = word_set("""
    allergic allergy allergies allergen allergens intolerant intolerance diagnosed diagnosis diagnoses
    medication medications meds prescription medical blood mg mcg disease syndrome disorder surgery
    broken fractured sprained torn
""")
_FRAMES = patterns(
    r"\b(?:allerg(?:ic|y|ies)(?: reactions?)? to|intolerance to|diagnosed with)"
    rf" {_ARTICLE}({_LIST})",
    r"(?<![a-z])(?:allerg(?:y|ies|ens?)|diagnos[ie]s|medications?|meds|prescription"
    rf"|medical[ _](?:conditions?|history))\"?: ?\[?\"?{_ARTICLE}({_LIST}(?: {_DOSE})?)",
    r"(?:\b(?:has|have|had|got|developed|with|my|his|her)|'s) (?:an? )?"
    r"(?:(?:severe|mild|serious|bad) )?"
    rf"({_WORD}(?: {_WORD})?)(?= (?:allerg(?:y|ies)|intolerance)\b)",
    rf"\b(?:has|have|had) (?:an? )?({_THING} (?:disease|syndrome|disorder|surgery))\b"
    r"(?<!impost[eo]r syndrome)",
    rf"\b(?:has|have|had) an? ((?:broken|fractured|sprained|torn) {_BODY_PART})\b",
    rf"\b(?:tak(?:es?|ing)|took|prescribed|on) ({_DOSE} (?:of )?{_WORD}|{_WORD} {_DOSE})",
    r"\bblood[ _](?:type|group)(?: is |\"?: ?\"?| )"
    r"((?:ab|a|b|o)(?:[+-]| positive| negative|(?=[.,\"]|\Z)))",
)
_FIGURATIVE = pattern(
    r"(?:meetings|mondays|mornings|work|change|drama|nonsense|bullshit|jargon|buzzwords|hype|commitment|risk"
    r"|bureaucracy|small talk|hard work|authority|criticism|deadlines|paperwork)\b"
)

_CHINESE_CONDITION = (
    rf"(?:[12一二]型|[轻中重]度|[慢急]性|[早中晚]期|严重的?|过敏性){{0,2}}{any_of(_CHINESE_CONDITIONS)}"
)
_CHINESE_FRAMES = patterns(
    r"(?:患有|患上?了?|得了|得过|确诊了?为?|诊断[为出]|查出了?|感染了"
    r"|(?<!有没)(?<!是否)(?<!关)有|[我他她]的?|病史:)"
    rf"({_CHINESE_CONDITION}(?:[和、及与]{_CHINESE_CONDITION}){{0,6}})(?!研究|吗)",
    rf"(?:患有|确诊为|诊断为)((?:(?![什哪的])[{HAN}]){{1,10}}?[病症癌炎瘤])",
    rf"是(?:一?[名位个])?({_CHINESE_CONDITION})患者",
    r"(?:服用|吃|注射|打|在做|接受|开)了?"
    rf"((?:\d{{1,4}} ?(?:毫克|mg)的?)?{any_of(_CHINESE_DRUGS)})",
    rf"对((?:(?![什啥哪对])[{HAN}a-z、]){{1,16}}?)(?:严重|有点|有些|也|都|很|不)?过敏",
    r"(?:[我他她有]|^)(花生|海鲜|花粉|青霉素|牛奶|鸡蛋|坚果|芒果|酒精|尘螨|麸质)过敏",
    rf"过敏[史源原](?::|是) ?((?![无没什])[{HAN}、]{{1,16}})",
    r"(怀孕)(?=了(?!吗)|[\d一二三四五六七八九两]{1,2}个?[月周])",
)


def _by_longest_word(phrases: frozenset[str]) -> dict[str, list[str]]:
    """Indexes phrases by their longest word, so that most texts can be ruled out by their words alone."""
    index = defaultdict(list)
    for phrase in phrases:
        index[max(re.findall("[a-z]+", phrase), key=len)].append(phrase)
    return dict(index)


_TERMS_BY_WORD = _by_longest_word(_CONDITIONS | _STATES | _DRUGS)
_TERM_WORDS = frozenset(_TERMS_BY_WORD)


def find_health_data(text: Text) -> Iterator[Finding]:
    words = text.words & _TERM_WORDS
    if words and any(term in text.lower for word in words for term in _TERMS_BY_WORD[word]):
        yield from _find_known_terms(text)
    if text.has_word(_FRAME_WORDS):
        yield from _find_in_frames(text, _FRAMES)
    if text.chinese:
        yield from _find_in_frames(text, _CHINESE_FRAMES)


def _find_known_terms(text: Text) -> Iterator[Finding]:
    last_end = 0
    for term in _TERM.finditer(text.lower):
        in_list = last_end > 0 and _JOINT.fullmatch(text.lower, last_end, term.start())
        if (in_list or _is_about_someone(text, term)) and not text.after(term.end(), _NOT_AN_ILLNESS):
            last_end = term.end()
            yield Finding(*term.span(), SensitiveKind.HEALTH)


def _is_about_someone(text: Text, term: re.Match[str]) -> bool:
    """Tells whether a term is about somebody's health, and not used in its everyday sense."""
    start = term.start()
    if not term["state"] and term[0] not in _EVERYDAY:
        return True
    if term["drug"]:
        return text.before(start, _TAKES, 36) is not None
    if term["state"] and text.before(start, _IS, 28):
        return True
    return text.before(start, _HAS, 40) is not None


def _find_in_frames(text: Text, frames: tuple[re.Pattern[str], ...]) -> Iterator[Finding]:
    """Finds whatever fills a frame such as "allergic to …", unless it is a figure of speech."""
    for frame in frames:
        for match in frame.finditer(text.lower):
            if not text.after(match.start(1), _FIGURATIVE):
                yield Finding(*match.span(1), SensitiveKind.HEALTH)
